"""What 0.1.0 stored opens, and its unfinished runs finish without repeating a call."""

import asyncio
import json
from collections import Counter
from pathlib import Path

import pytest

from atfgraph import Client
from atfgraph.transport.endpoint import Endpoint
from atfgraph.worker import Worker
from tests.support.processes import atfg
from tests.support.server import Server
from tests.support.waiting import until
from tests.upgrade.node import app

FOLDER = Path(__file__).with_name("format_1")
RUNS = json.loads((FOLDER / "runs.json").read_text())
RESULTS = {
    "parked": [
        *("charge (old)", "charge (old)", "closed over (old)", "given (old)", "cached (old)", "detached (old)"),
        *("unset", 1, 1, ["count", "list"], "shop.work", 1, "after (new)"),
    ],
    "parked in a race": "book quick (old)",
    "crashed after a race": "book quick (old)",
    "timed out": ["fallback (old)"],
    "in a join": [["a (old)"], ["b (old)", None]],
    "in a tool loop": ["Done: refund (new)", "Done: more"],
    "an agent": {"final_text": "Done: refund (new)", "subagent_executions": []},
    "in its second attempt": 1,
    "failed": ["id (old)", "paid (old)"],
    "queued": "queued (new)",
}
NEW_EFFECTS = {
    ("parked", "after"): 1,
    ("in a tool loop", "refund"): 1,
    ("in a tool loop", "asked after tool"): 2,
    ("an agent", "refund"): 1,
    ("an agent", "asked after tool"): 1,
    ("queued", "queued"): 1,
}


@pytest.mark.parametrize("replays", [1, 2])
async def test_unfinished_runs_finish_and_repeat_no_call(tmp_path, stack, monkeypatch, replays):
    monkeypatch.chdir(tmp_path)
    server = Server(tmp_path / "home")
    restored = await atfg("restore", FOLDER / "backup.zip", **server.environment)
    assert restored.returncode == 0, restored.stderr
    stack.enter_context(server)
    client = await stack.enter_async_context(Client(server.url, server.api_key))
    handles = {name: client.handle(step_id) for name, step_id in RUNS.items()}
    old_path = await handles["failed"].path()
    handles["failed"] = await handles["failed"].retry()

    def worker():
        return Worker(app, endpoint=Endpoint(server.url, server.api_key), warm_seconds=0.1)

    if replays == 2:  # The first converts the records, and the second goes by the tape that it leaves.
        server.sql("UPDATE runs_queueentry SET hold = NULL WHERE hold = 'parked'")
        async with worker():
            busy = "SELECT count(*) FROM runs_step WHERE finished_at IS NULL AND kind IS NULL AND NOT parked"
            ready = "SELECT count(*) FROM runs_queueentry WHERE hold IS NULL"
            await until(lambda: server.value(busy) == server.value(ready) == 0, "every run to be parked again")
    await stack.enter_async_context(worker())
    for name in ("parked", "parked in a race", "timed out", "in a join", "in its second attempt"):
        await handles[name].signal("go")
    for approval in await client.approvals():
        await client.decide(approval.id, True)

    results = await asyncio.gather(*(each.result(timeout=25) for each in handles.values()))
    names = {handle.id: name for name, handle in handles.items()}
    effects = (line.split(" ", 1) for line in (tmp_path / "effects").read_text().splitlines())
    assert dict(zip(handles, results, strict=True)) == RESULTS
    assert Counter((names[run_id], what) for run_id, what in effects) == NEW_EFFECTS
    assert [event.type for event in await handles["parked"].event_log()].count("progress") == 1
    assert await client.handle(RUNS["failed"]).path() == old_path
    assert server.errors() == []
