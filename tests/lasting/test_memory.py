"""Sessions and memory."""

import asyncio
import contextlib
import itertools
import signal

import pytest

from atfgraph import AccessDenied, Agent, APIError, ConflictError, RetryableError, TraversalCancelled, current_context
from atfgraph.testing import ScriptedModel
from atfgraph.wire import operations as ops
from atfgraph.wire.memory import UseMemory
from atfgraph.wire.policies import AccessPolicy
from tests.support.processes import atfg
from tests.support.waiting import forever, until, until_status


@pytest.fixture(params=["link", "http", "local"])
def run(request, app, serve, client, monkeypatch):
    """Run a function as a handler, on a server and with none."""

    async def run(handler, **options):
        app.traversal(name="test", **options)(handler)
        if request.param == "local":
            return await app.call_local("test")
        monkeypatch.setenv("ATFGRAPH_TRANSPORT", request.param)
        await serve(app)
        return await client.traverse(f"{app.name}.test", session_id=app.name)

    return run


async def test_each_operation_does_what_it_says(app, run):
    async def handler():
        memory, value = app.memory.session, {"z": "\0é", "a": [10**30]}
        assert (await memory.get("k"), await memory.get("k", "default"), await memory.delete("k")) == (
            None,
            "default",
            False,
        )
        assert await memory.set("k", value, if_version=0) == 1
        assert list((await memory.get("k")).items()) == list(value.items())
        with pytest.raises(ConflictError, match="at version 1, not 0"):
            await memory.set("k", "lost", if_version=0)
        assert await memory.set("k", None, if_version=(await memory.entry("k")).version) == 2
        assert await memory.get("k", "default") is None
        assert [
            await memory.incr("n"),
            await memory.incr("n", 10**20),
            await memory.incr("f", 0.5),
            await memory.incr("f", -2),
        ] == [1, 10**20 + 1, 0.5, -1.5]
        await memory.set("list", [])
        await asyncio.gather(*(memory.append("list", each) for each in ([], "b", {"c": 1})), memory.append("new", 1))
        assert (await memory.get("list"), await memory.get("new")) == ([[], "b", {"c": 1}], [1])
        await memory.set("big", ["x" * 1_000_000])
        for refused, code in (
            (memory.incr("list"), "not_a_number"),
            (memory.append("n", 1), "not_a_list"),
            (memory.append("big", "y" * 99_000), "value_too_large"),
        ):
            with pytest.raises(APIError) as refusal:
                await refused
            assert refusal.value.code == code
        assert await memory.delete("k") is True
        assert (await memory.list(), await memory.list("n")) == (["big", "f", "list", "n", "new"], ["n", "new"])
        await memory.set("brief", 1, ttl=0.05)
        await app.sleep(0.06)
        return [await memory.get("brief"), await memory.list("br"), await memory.incr("brief")]

    assert await run(handler) == [None, [], 1]


async def test_scopes_are_apart_and_a_child_shares_its_runs(app, run):
    scopes = [
        app.memory.run,
        app.memory.session,
        app.memory.node,
        app.memory.shared(app.name),
        app.memory.shared(f"{app.name}2"),
    ]

    @app.skill()
    async def child():
        return [await scope.get("k") for scope in scopes]

    async def handler():
        for n, scope in enumerate(scopes):
            assert await scope.get("k") is None
            await scope.set("k", n)
        return await app.traverse("child")

    assert await run(handler) == [0, 1, 2, 3, 4]


async def test_a_retry_does_not_add_or_append_twice(app, run):
    @app.skill(max_attempts=3, backoff=(0, 0))
    async def child():
        await app.memory.run.incr("n")
        await app.memory.run.append("list", await app.once("first", lambda: current_context().attempt))
        if current_context().attempt < 3:
            raise RetryableError

    async def handler():
        await app.traverse("child")
        return [await app.memory.run.get("n"), await app.memory.run.get("list")]

    assert await run(handler) == [1, [1]]


def fail_until(attempt):
    if current_context().attempt < attempt:
        raise RetryableError


async def run_with_retries(app, run, child):
    app.skill(name="child", max_attempts=3, backoff=(0, 0))(child)

    async def handler():
        return await app.traverse("child")

    return await run(handler)


async def test_a_retry_that_reaches_more_items_gives_each_its_own_append_and_once(app, run):
    made = []

    def make(item, *, using):
        made.append(item)
        return f"ref-{item}"

    async def child():
        references = []
        for item in "aca" if current_context().attempt == 1 else "abcaa":
            await app.memory.run.append("done", {"item": item})
            references.append(await app.once("ref", make, item, using=object()))
        fail_until(3)
        return ["".join(each["item"] for each in await app.memory.run.get("done")), references]

    assert await run_with_retries(app, run, child) == ["acaba", [f"ref-{item}" for item in "abcaa"]]
    assert made == list("acaba")


@pytest.mark.parametrize("resets_in", [(1, 2, 3), (1, 2), (1,)])
async def test_a_retry_adds_again_just_what_its_own_set_or_delete_wiped_out(app, run, resets_in):
    async def child():
        memory = app.memory.run
        await memory.incr("n", 100)
        with contextlib.suppress(ConflictError):
            await memory.set("kept", 10, if_version=0)
        await memory.incr("kept")
        if current_context().attempt in resets_in:
            await asyncio.gather(memory.set("n", 0), memory.delete("list"), memory.incr("n"))
        else:
            await memory.incr("n")
        for item in "ab":
            await memory.incr("n")
            await memory.append("list", item)
            fail_until(3 if current_context().attempt == 2 else 1)
        fail_until(3)
        return [await memory.get(key) for key in ("n", "list", "kept")]

    assert await run_with_retries(app, run, child) == [3, ["a", "b"], 11]


async def test_a_retry_makes_an_addition_that_was_refused(app, run):
    @app.skill()
    async def put(value):
        await app.memory.run.set("n", value)

    async def child():
        await app.traverse("put", value="text" if current_context().attempt == 1 else 5)
        try:
            return await app.memory.run.incr("n")
        except APIError as refusal:
            raise RetryableError from refusal

    assert await run_with_retries(app, run, child) == 6


async def test_a_replay_in_a_retry_repeats_nothing_though_its_values_differ(app, serve, client, parked):
    times = itertools.count()

    @app.traversal(max_attempts=2, backoff=(0, 0))
    async def count():
        await app.memory.run.set("n", 0)
        await app.memory.run.incr("n")
        fail_until(2)
        await app.memory.run.append("times", next(times))
        stamp = await app.once("stamp", lambda: str(next(times)))
        await app.wait_for("go")
        return [await app.memory.run.get("n"), await app.memory.run.get("times"), stamp]

    await serve(app)
    handle = await client.submit(f"{app.name}.count")
    await parked(handle.id)
    await handle.signal("go")

    assert await handle.result() == [1, [0], "1"]


async def test_a_replay_is_refused_shared_memory_as_it_was(app, serve, client, parked):
    await client.request(ops.ADD_POLICY, AccessPolicy(app.name, "deny", "*", f"memory:{app.name}"))

    @app.traversal()
    async def reader():
        memory = app.memory.shared(app.name)
        before = await asyncio.gather(memory.get("k"), memory.list(), memory.incr("k"), return_exceptions=True)
        await app.wait_for("go")
        return [[type(each).__name__ for each in before], await memory.incr("k")]

    await serve(app)
    handle = await client.submit(f"{app.name}.reader")
    await parked(handle.id)
    assert (await atfg("policy", "remove", app.name)).returncode == 0
    await handle.signal("go")

    assert await handle.result() == [["AccessDenied"] * 3, 1]


async def test_a_replay_reads_what_it_read_before(app, serve, client, parked):
    app.skill(name="change")(lambda: asyncio.run(app.memory.node.set("k", "new")))

    @app.traversal()
    async def reader():
        first = await app.memory.node.get("k", "old")
        await app.wait_for("go")
        return [first, await app.memory.node.get("k")]

    await serve(app)
    handle = await client.submit(f"{app.name}.reader")
    await parked(handle.id)
    await client.traverse(f"{app.name}.change")
    await handle.signal("go")

    assert await handle.result() == ["old", "new"]


async def test_fifty_siblings_count_to_fifty_while_their_workers_are_killed(processes, label, served, client):
    module = processes.module(
        label,
        """
        @app.skill(max_recoveries=9)
        async def count(n: int):
            await app.memory.run.incr("total")
            mark(os.getpid())
            await gate("go")

        @app.traversal(max_recoveries=9)
        async def parent():
            await asyncio.gather(*(app.traverse("count", n=n) for n in range(50)))
            return await app.memory.run.get("total")
        """,
    )
    handle = None
    for _ in range(2):
        worker = processes.worker(module, "--capacity", "30")
        await served(f"{label}.parent")
        handle = handle or await client.submit(f"{label}.parent")
        await until(lambda worker=worker: processes.marks().count(str(worker.pid)) >= 15, "some to have counted")
        worker.send_signal(signal.SIGKILL)
    processes.open_gate("go")
    processes.worker(module)

    assert await handle.result() == 50
    assert len(processes.marks()) > 50


async def test_a_write_under_a_lost_lease_is_refused(manual, client, server):
    worker = await manual()
    handle = await client.submit(worker.target)
    task = await worker.claim()
    await handle.cancel()

    with pytest.raises(ConflictError):
        await client.request(ops.USE_MEMORY, UseMemory(task.step_id, task.lease_token, "a", "run", "k", "set"))
    assert server.sql("SELECT FROM runs_memory WHERE scope = %s", f"run:{handle.id}") == []


@pytest.mark.parametrize("is_swept", [False, True])
async def test_a_lease_that_expired_is_not_released_by_its_former_holder(manual, client, server, is_swept):
    worker = await manual()
    scope = f"run:{(await client.submit(worker.target)).id}"
    task = await worker.claim()

    async def use(action, **options):
        request = UseMemory(task.step_id, task.lease_token, None, "run", "lease", action, **options)
        reply = await client.request(ops.USE_MEMORY, request)
        return reply.version, reply.problem

    assert [await use("set", if_version=0), await use("set", ttl=0.001)] == [(1, None), (2, None)]
    if is_swept:
        await until(lambda: not server.sql("SELECT FROM runs_memory WHERE scope = %s", scope), "the sweep")
    else:
        await asyncio.sleep(0.002)

    assert await use("set", if_version=0) == (3, None)
    for stale in (1, 2):
        assert await use("delete", if_version=stale) == (3, "version_conflict")


async def test_a_retry_of_a_run_gives_no_version_that_the_run_gave(app, serve, client):
    @app.skill()
    async def borrow():
        await app.memory.run.set("kept", 1)
        version = await app.memory.run.set("k", "old")
        await app.memory.run.delete("k")
        return version

    failures = [ConnectionError()]

    @app.traversal()
    async def main():
        old = await app.traverse("borrow")
        if failures:
            raise failures.pop()
        return [old, await app.memory.run.set("k", "new", if_version=0), await app.memory.run.set("kept", 2)]

    await serve(app)
    await until_status(first := await client.submit(f"{app.name}.main"), "failed")

    assert await (await first.retry()).result() == [1, 2, 2]


async def test_policies_govern_shared_scopes(app, serve, client):
    writes = {"properties": {"action": {"not": {"enum": ["get", "list"]}}}}
    await client.request(ops.ADD_POLICY, AccessPolicy(app.name, "deny", f"node:{app.name}", "memory:prices", writes))

    @app.traversal()
    async def meddle():
        with pytest.raises(AccessDenied, match=app.name):
            await app.memory.shared("prices").set(app.name, 0)
        with pytest.raises(APIError, match="no session"):
            await app.memory.session.get("k")
        return await app.memory.shared("prices").get(app.name, "untouched")

    await serve(app)

    assert await client.traverse(f"{app.name}.meddle") == "untouched"


async def test_a_session_is_its_callers_own_and_deleting_it_erases_its_turns_and_memory(app, serve, client_for):
    @app.traversal()
    async def visit(stay: bool = False):
        count = await app.memory.session.incr("visits")
        return await forever() if stay else count

    await serve(app)
    one, other, target = await client_for("caller"), await client_for("caller"), f"{app.name}.visit"
    assert [await who.traverse(target, session_id="chat") for who in (one, one, other)] == [1, 2, 1]
    staying = await one.submit(target, {"stay": True}, session_id="chat")
    assert [turn.id for turn in await one.turns("chat")][2:] == [staying.id]

    assert (await one.delete_session("chat")).runs == 3
    assert (await one.turns("chat"), len(await other.turns("chat"))) == ([], 1)
    assert [await who.traverse(target, session_id="chat") for who in (one, other)] == [1, 2]


async def test_if_busy_says_what_a_new_turn_does_to_a_busy_session(manual, client, label, transport):
    worker = await manual()
    turns = await asyncio.gather(
        *(client.submit(worker.target, session_id=label, if_busy="reject") for _ in range(3)), return_exceptions=True
    )
    assert [getattr(turn, "code", None) for turn in turns] == [None, "session_busy", "session_busy"]
    queued = await client.submit(worker.target, session_id=label)
    await worker.claim()
    newest = await client.submit(worker.target, session_id=label, if_busy="cancel")

    for turn in (turns[0], queued):
        with pytest.raises(TraversalCancelled, match="newer turn"):
            await turn.result()
    await worker.complete(await worker.claim())
    await until_status(newest, "completed")
    assert await client.submit(worker.target, session_id=label, if_busy="reject")


async def test_an_agent_remembers_the_conversation_of_its_session(label, serve, client):
    model = ScriptedModel(lambda request: f"{len(request.messages)} messages", repeat=True)
    await serve(Agent(label, model=model, instructions="Be brief."))

    for session, text in (("a", "one"), ("b", "other"), ("a", "two")):
        await client.traverse(f"{label}.run", {"user_message": text}, session_id=f"{label}-{session}")

    assert [message["content"] for message in model.requests[-1].messages] == ["Be brief.", "one", "2 messages", "two"]
