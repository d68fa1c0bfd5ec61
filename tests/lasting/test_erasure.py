"""Retention and pruning."""

import asyncio
import json

import pytest

from atfgraph import Budget, ConflictError, GuardrailViolation, NotFound
from atfgraph.testing import ScriptedModel
from atfgraph.wire import operations as ops
from atfgraph.wire.memory import UseMemory
from atfgraph.wire.policies import ListAudit
from atfgraph.wire.steps import Prune
from tests.support.manual import raw
from tests.support.processes import atfg
from tests.support.waiting import forever, until, until_status

BOOKKEEPING = {"runs_server", "runs_pulse"}


def tables_with_rows(server):
    tables = [name for (name,) in server.sql("SELECT tablename FROM pg_tables WHERE tablename LIKE 'runs%'")]
    return {name for name in tables if server.sql(f"SELECT FROM {name} LIMIT 1")} - BOOKKEEPING


@pytest.mark.own_server
async def test_pruning_leaves_nothing_of_a_run_in_any_table(app, serve, client, server):
    @app.skill()
    async def refuse(text: str):
        raise GuardrailViolation("rule", "input", "no")

    @app.traversal(budget=Budget(steps=9))
    async def everything():
        await app.ai("private", model=ScriptedModel("private"))
        await app.memory.run.set("k", "private")
        await app.memory.session.set("k", "private")
        for memory in (app.memory.run, app.memory.session):
            await memory.set("gone", "private")
            await memory.delete("gone")
        await app.wait_for("go")
        await app.traverse("refuse", text="private" * 10_000)

    await serve(app)
    handle = await client.submit(f"{app.name}.everything", session_id="s", labels={"customer": "7"})
    await handle.signal("go", "private")
    await until_status(handle, "failed")
    assert len(used := tables_with_rows(server)) == 12

    for choice, runs in (
        (("--label", "customer=8"), 0),
        (("--older-than", "1h"), 0),
        (("--session", "s", "--dry-run"), 1),
    ):
        assert json.loads((await atfg("prune", *choice, "--json")).stdout)["runs"] == runs
    assert ((await atfg("prune")).returncode, tables_with_rows(server)) == (2, used)
    assert (await atfg("prune", "--label", "customer=7")).stdout == "Erased 1 run with 2 steps.\n"
    assert tables_with_rows(server) == set()
    with pytest.raises(NotFound):
        await handle.get()


@pytest.mark.own_server(RETENTION_DAYS=1)
async def test_retention_takes_whole_old_runs_and_nothing_that_is_running_or_reused(app, serve, client, server):
    app.skill(name="quick")(lambda: None)
    app.skill(name="stall", timeout_seconds=None)(forever)

    @app.traversal()
    async def launch():
        await app.submit("stall")

    await serve(app)
    old, retried, launcher = [await client.submit(f"{app.name}.{name}") for name in ("quick", "quick", "launch")]
    for handle in (old, retried, launcher):
        await handle.result()
    server.move_clock(80_000)
    await (young := await retried.retry()).result()
    server.move_clock(10_000)

    async def kept():
        return {run.id for run in await client.runs()}

    await until(lambda: not server.sql("SELECT FROM runs_step WHERE id = %s", old.id), "the old run to go")
    assert await kept() == {retried.id, launcher.id, young.id}
    server.move_clock(80_000)
    await until(lambda: server.value("SELECT count(*) FROM runs_step") == 2, "the retry and its original to go")
    assert await kept() == {launcher.id}


@pytest.mark.own_server
async def test_pruning_keeps_a_run_for_as_long_as_its_retry(app, serve, client, server):
    seen = []

    @app.traversal()
    async def charge():
        seen.append([await app.once("id", lambda: len(seen)), await app.memory.node.incr("charges")])
        raise ConnectionError

    await serve(app)
    await until_status(first := await client.submit(f"{app.name}.charge"), "failed")
    server.move_clock(1000)
    await until_status(second := await first.retry(), "failed")
    assert (await client.request(ops.PRUNE, Prune(older_than=500))).runs == 0
    await until_status(await second.retry(), "failed")

    assert seen == [[0, 1]] * 3
    cursor = server.value("SELECT number FROM runs_step WHERE id = %s", second.id)
    assert (await client.request(ops.PRUNE, Prune(older_than=0, dry_run=True, cursor=cursor))).runs == 1
    assert (await client.request(ops.PRUNE, Prune(older_than=0))).runs == 3


async def test_pruning_says_how_many_matching_runs_it_left_and_why(manual, client, label):
    worker = await manual()
    labels, chosen = {label: "leaving"}, ("--label", f"{label}=leaving")
    launcher = await client.submit(worker.target, labels=labels)
    await worker.child(task := await worker.claim(), "detached", attached=False, delay=3600)
    await worker.complete(task)
    plain, retried = [await client.submit(worker.target, labels=labels) for _ in range(2)]
    await asyncio.gather(plain.cancel(), retried.cancel())
    await retried.retry()
    await asyncio.gather(*(client.submit(worker.target, labels=labels, delay=3600) for _ in range(210)))

    rehearsed, done = await atfg("prune", *chosen, "--dry-run", "--json"), await atfg("prune", *chosen)

    left = {"unfinished": 211, "unfinished_steps": 1, "retried": 1}
    assert (rehearsed.returncode, json.loads(rehearsed.stdout)) == (0, {"runs": 1, "steps": 1, "left": left})
    assert (done.returncode, "That leaves 213 matching runs" in done.stdout) == (1, True)
    assert "atfg cancel" in done.stderr
    await atfg("cancel", *chosen)
    await launcher.cancel()
    assert ((await atfg("prune", *chosen)).returncode, await client.runs(node=label)) == (0, [])


@pytest.fixture
async def wide_turn(manual, client):
    """A turn with memory, and with more unfinished children than a cancel waits for."""
    worker = await manual()
    await client.submit(worker.target, {"text": "private"}, session_id="s")
    task = await worker.claim()
    remember = UseMemory(task.step_id, task.lease_token, "k", "session", "item", "set", value=raw("private"))
    await client.request(ops.USE_MEMORY, remember)
    for start in range(0, 18_000, 2000):
        await asyncio.gather(*(worker.child(task, str(n), delay=3600) for n in range(start, start + 2000)))


@pytest.mark.own_server(LEASE_SECONDS=600)
async def test_a_session_with_thousands_of_unfinished_steps_is_wholly_erased_and_audited(wide_turn, client, server):
    erased = await client.delete_session("s")

    assert (erased.runs, erased.steps, tables_with_rows(server)) == (1, 18_001, set())
    (entry,) = (await client.request(ops.LIST_AUDIT, ListAudit(limit=1))).items
    assert (entry.actor, entry.action, entry.subject) == ("key:admin", "session.erased", "s")


@pytest.mark.own_server(LEASE_SECONDS=600)
async def test_the_erasure_of_a_session_goes_on_when_whoever_asked_has_gone(wide_turn, http, server):
    asking = asyncio.ensure_future(http.post("/api/v1/sessions/delete", json={"session_id": "s"}))
    await until(lambda: not server.sql("SELECT FROM runs_turn"), "the turn to be cancelled")
    asking.cancel()

    await until(lambda: not tables_with_rows(server), "the session to go", 100)


@pytest.mark.own_server
async def test_a_session_that_cannot_be_emptied_is_an_error_that_says_what_is_left(manual, client, server):
    worker = await manual()
    await client.submit(worker.target, session_id="s")
    server.sql("DELETE FROM runs_turn")  # No round now finds it to cancel, as with a turn that has only just come.

    with pytest.raises(ConflictError, match="That leaves 1 matching run: 1 not yet ended") as refusal:
        await client.delete_session("s")
    assert refusal.value.code == "erasure_incomplete"
