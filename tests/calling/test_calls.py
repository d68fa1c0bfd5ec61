"""Calling, from clients and from handlers."""

import asyncio
import contextlib
import dataclasses
import datetime
import uuid

import pydantic
import pytest

import atfgraph
from atfgraph import Agent, AtfgraphError, ConflictError, NotFound, TraversalFailed, current_context
from tests.support.waiting import event_types, forever, until_status

pytestmark = pytest.mark.usefixtures("transport")


async def test_each_way_of_calling_makes_a_child_of_the_running_step(app, serve, client):
    @app.skill()
    async def double(n: int) -> int:
        return n * 2

    @app.traversal()
    async def parent() -> list[int]:
        handle = await app.submit("double", {"n": 4}, version="1.0.0")
        return [
            await app.traverse(f"{app.name}.double", n=1),
            await app.call("double", n=2),
            await atfgraph.traverse("double", n=3),
            await handle.result(),
        ]

    await serve(app)
    handle = await client.submit(f"{app.name}.parent")

    assert await handle.result() == [2, 4, 6, 8]
    root, *children = (await handle.path()).items
    assert (root.id, root.parent_id) == (handle.id, None)
    assert [(child.parent_id, child.target, child.status) for child in children] == [
        (handle.id, f"{app.name}.double", "completed")
    ] * 4


async def test_outside_a_handler_an_agent_starts_runs(app, serve, client):
    app.skill(name="echo")(lambda target, timeout: [target, timeout])
    await serve(app)

    assert await app.traverse("echo", target="t", timeout=3) == ["t", 3]
    handle = await app.submit("echo", {"target": 1, "timeout": 2})
    assert await handle.result() == [1, 2]
    assert (await client.get(handle.id)).parent_id is None
    await app.client.close()


async def test_a_child_inherits_the_root_and_session_and_names_its_calling_node(app, serve, client):
    @app.skill()
    def who():
        context = current_context()
        return [context.root_id, context.parent_id, context.session_id, context.caller, context.attempt]

    @app.traversal()
    async def parent():
        return [current_context().caller, await app.traverse("who")]

    await serve(app)
    handle = await client.submit(f"{app.name}.parent", session_id="chat")

    assert await handle.result() == ["key:admin", [handle.id, handle.id, "chat", f"node:{app.name}", 1]]


class Leg(pydantic.BaseModel):
    day: datetime.date
    seats: int = 1


@dataclasses.dataclass
class Ticket:
    id: uuid.UUID
    leg: Leg


async def test_input_is_converted_to_the_hinted_types_and_rich_results_become_json(app, serve, client):
    @app.skill()
    def book(leg: Leg, schema: int, note: str = pydantic.Field("none", max_length=5), **rest) -> Ticket:
        assert (leg.day, schema, note, rest) == (datetime.date(2027, 3, 1), 7, "none", {"extra": True})
        return Ticket(uuid.UUID(int=1), leg)

    await serve(app)
    result = await client.traverse(f"{app.name}.book", {"leg": {"day": "2027-03-01"}, "schema": "7", "extra": True})

    assert result == {"id": str(uuid.UUID(int=1)), "leg": {"day": "2027-03-01", "seats": 1}}
    (capability,) = await client.discover(f"{app.name}.*")
    assert list(capability.input_schema["properties"]) == ["leg", "schema", "note"]
    assert capability.output_schema["required"] == ["id", "leg"]


async def test_one_bad_input_in_a_claimed_batch_fails_alone(app, serve, client):
    @app.skill()
    async def square(n: int):
        return n * n

    await serve(app)
    inputs = [{"n": 2}, {"n": "secret-two"}, {"m": 1}, {"n": 3}]
    results = await asyncio.gather(
        *(client.traverse(f"{app.name}.square", each) for each in inputs), return_exceptions=True
    )

    assert (results[0], results[3]) == (4, 9)
    assert [error.code for error in results[1:3]] == ["invalid_input"] * 2
    assert "n: Input should be a valid integer" in str(results[1])
    assert "secret-two" not in f"{results[1]}{results[1].traceback}"


async def test_a_failure_carries_its_class_as_the_code_and_the_handlers_traceback(app, serve, client):
    @app.skill(max_attempts=3)
    async def divide():
        return 1 / 0

    await serve(app)
    handle = await client.submit(f"{app.name}.divide")
    with pytest.raises(TraversalFailed) as failure:
        await handle.result()

    assert failure.value.code == "ZeroDivisionError"
    assert "return 1 / 0" in failure.value.traceback
    step = await client.get(handle.id)
    assert (step.status, step.error.retryable, step.raw["attempt"]) == ("failed", False, 1)


async def test_a_parent_that_fails_with_its_child_points_at_where_it_began(app, serve, client):
    @app.traversal()
    async def descend(left: int):
        if not left:
            raise KeyError("seat")
        await app.traverse("descend", left=left - 1)

    await serve(app)
    handle = await client.submit(f"{app.name}.descend", {"left": 3})
    with pytest.raises(TraversalFailed, match="KeyError: 'seat'") as failure:
        await handle.result()

    assert failure.value.details["cause"] == {
        "step_id": (await handle.path()).items[-1].id,
        "code": "KeyError",
        "targets": [f"{app.name}.descend"],
    }


async def test_an_unknown_target_is_refused_at_once_with_the_near_matches(app, serve, client):
    app.skill(name="search")(lambda: None)

    @app.traversal()
    async def parent():
        with pytest.raises(NotFound) as refusal:
            await app.traverse("serch")
        return str(refusal.value)

    await serve(app)

    assert f'Did you mean "{app.name}.search"' in await client.traverse(f"{app.name}.parent")
    with pytest.raises(NotFound, match=f'no capability "serch". Did you mean "{app.name}.search"'):
        await client.submit(f"{app.name}.serch")
    with pytest.raises(NotFound, match=r"no version 9\. It has: 1\.0\.0"):
        await client.submit(f"{app.name}.search", version="9")


async def test_a_version_can_be_chosen_and_defaults_to_the_highest_that_is_served(label, serve, client):
    workers = {}
    for version in ("1.9.0", "1.10.0", "2.0.0"):
        agent = Agent(label, version=version)
        agent.skill(name="which")(lambda version=version: version)
        workers[version] = await serve(agent)
    await workers["2.0.0"].__aexit__()

    assert await client.traverse(f"{label}.which") == "1.10.0"
    assert await client.traverse(f"{label}.which", version="1.9.0") == "1.9.0"


async def test_a_node_may_register_again_under_its_version_with_other_capabilities(label, serve, client):
    before, after = Agent(label), Agent(label)
    before.skill(name="old")(lambda: "old")
    after.skill(name="new")(lambda: "new")
    await serve(before)
    await serve(after)

    assert await asyncio.gather(*(client.traverse(f"{label}.new") for _ in range(10))) == ["new"] * 10
    with pytest.raises(NotFound):
        await client.submit(f"{label}.old")


async def test_an_idempotency_key_names_one_run_of_one_caller(app, serve, client, client_for):
    app.skill(name="work")(lambda a, b: a + b)
    await serve(app)
    target, other = f"{app.name}.work", await client_for("caller")

    same = await asyncio.gather(*(client.submit(target, {"a": 1, "b": 2}, idempotency_key=app.name) for _ in range(5)))
    reordered = await client.submit(target, {"b": 2, "a": 1}, idempotency_key=app.name)

    assert {handle.id for handle in same} == {reordered.id}
    assert (await other.submit(target, {"a": 1, "b": 2}, idempotency_key=app.name)).id != reordered.id
    with pytest.raises(ConflictError, match="another target or input"):
        await client.submit(target, {"a": 1, "b": 3}, idempotency_key=app.name)


async def test_progress_and_notes_are_numbered_events(app, serve, client):
    @app.traversal()
    async def work():
        await app.progress({"done": 1})
        await app.progress({"done": 1})
        await app.note("half way", tags=["phase"])
        return "ok"

    await serve(app)
    handle = await client.submit(f"{app.name}.work")
    events = [event async for event in handle.events()]

    assert [(event.sequence, event.type) for event in events] == list(
        enumerate(["queued", "started", "progress", "progress", "progress", "completed"], 1)
    )
    assert [event.data["data"] for event in events[3:5]] == [{"done": 1}, {"note": "half way", "tags": ["phase"]}]
    assert await handle.event_log() == events
    assert [event.sequence async for event in handle.events(after=4)] == [5, 6]
    assert [event async for event in handle.events(after=6)] == []


async def test_progress_needs_a_running_handler(app):
    with pytest.raises(AtfgraphError, match="only inside a skill or traversal"):
        await app.progress(1)


async def test_a_sync_handler_can_call_and_report_from_its_thread(app, serve, client):
    app.skill(name="leaf")(lambda n: n + 1)

    @app.traversal()
    def parent():
        asyncio.run(app.progress("from a thread"))
        return asyncio.run(app.traverse("leaf", n=1))

    await serve(app, capacity=1)
    handle = await client.submit(f"{app.name}.parent")

    assert await handle.result() == 2
    assert "progress" in await event_types(handle)


async def test_submitted_children_outlive_a_parent_that_completes_and_attached_ones_do_not(app, serve, client):
    release = asyncio.Event()

    @app.skill()
    async def slow(kind: str):
        await (release.wait() if kind == "submitted" else forever())

    @app.traversal()
    async def parent():
        abandoned = asyncio.create_task(app.traverse("slow", kind="attached"))
        await asyncio.sleep(0)
        handle = await app.submit("slow", {"kind": "submitted"})
        return [handle.id, abandoned.done()]

    await serve(app)
    root = await client.submit(f"{app.name}.parent")
    submitted, _ = await root.result()
    release.set()
    await until_status(client.handle(submitted), "completed")

    assert [step.status for step in (await root.path()).items] == ["completed", "cancelled", "completed"]


async def test_a_key_names_a_child_outright(app, serve, client):
    app.skill(name="leaf")(lambda: None)

    @app.traversal()
    async def parent():
        return [(await app.submit("leaf", key=key)).id for key in ("a", "b", "a")]

    await serve(app)
    first, second, third = await client.traverse(f"{app.name}.parent")

    assert first == third != second


async def test_the_lifespan_surrounds_all_handlers_on_their_loop(label, serve, client):
    story = []

    @contextlib.asynccontextmanager
    async def lifespan(agent):
        story.append(("open", asyncio.get_running_loop()))
        yield
        story.append(("close", asyncio.get_running_loop()))

    app = Agent(label, lifespan=lifespan)

    @app.skill()
    async def work():
        story.append(("work", asyncio.get_running_loop()))

    worker = await serve(app)
    await client.traverse(f"{label}.work")
    await worker.__aexit__()

    assert story == [(word, asyncio.get_running_loop()) for word in ("open", "work", "close")]


async def test_the_events_of_a_subtree_come_whole_over_many_pages(app, serve, client):
    app.skill(name="leaf")(lambda n: "x" * 15_000)

    @app.traversal()
    async def parent():
        await asyncio.gather(*(app.traverse("leaf", n=n) for n in range(200)))

    await serve(app)
    handle = await client.submit(f"{app.name}.parent")
    await handle.result()
    events = await handle.event_log(subtree=True)

    assert (len({(event.step_id, event.sequence) for event in events}), len(events)) == (603, 603)
