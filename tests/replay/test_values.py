"""Everything that the SDK gives a handler is recorded, and goes only to a call with the same content."""

import asyncio
import contextlib
import contextvars
import dataclasses
import enum
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from types import SimpleNamespace
from typing import NamedTuple

import msgspec
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from atfgraph import (
    RateLimiter,
    RateLimitExceeded,
    RateLimitPolicy,
    ResultCache,
    RetryableError,
    TraversalFailed,
    current_context,
)
from atfgraph.attempt import values
from atfgraph.replay.content import content_of
from tests.replay.conftest import crash_once, plain_io


class Cabin(enum.Enum):
    ECONOMY = "economy"


class Leg(NamedTuple):
    origin: str


@dataclasses.dataclass(frozen=True, slots=True)
class Fare:
    total: Decimal
    cabin: Cabin = Cabin.ECONOMY


class Trip(pydantic.BaseModel):
    legs: list[Leg]
    fare: Fare


class RefusedError(Exception):
    def __init__(self, *, status):
        super().__init__(f"HTTP {status}")
        self.response = SimpleNamespace(status_code=status, headers={"authorization": "secret"})


TRIP = Trip(legs=[Leg("BNE")], fare=Fare(Decimal("1.10")))
scalars = st.one_of(
    *(st.none(), st.booleans(), st.integers(), st.floats(allow_nan=False), st.text(st.characters()), st.binary()),
    *(st.datetimes(), st.dates(), st.timedeltas(), st.uuids(), st.decimals(allow_nan=False), st.just("$")),
)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    st.recursive(
        scalars | st.just(TRIP),
        lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(scalars, inner) | st.sets(scalars),
        max_leaves=8,
    )
)
def test_a_value_comes_back_from_the_tape_equal_and_of_its_type(value):
    again = values.read(msgspec.json.decode(msgspec.json.encode(values.written(value))))

    assert (again, type(again)) == (value, type(value))


def test_the_tape_cannot_make_anything_but_data():
    with pytest.raises(values.UnrecordableError):
        values.read({"$": ["instance", ["subprocess", "Popen"], [None, {}]]})


async def test_what_once_raised_is_raised_again_and_tried_afresh_in_a_retry(app, replayed):
    tried, seen = [], []

    async def handler():
        async def ask():
            tried.append(current_context().idempotency_key)
            if current_context().attempt == 1:
                raise RefusedError(status=503)

        try:
            await app.once("ask", ask)
        except RefusedError as error:
            seen.append((str(error), error.response.status_code))
        await app.wait_for("go")
        if current_context().attempt == 1:
            raise RetryableError
        return current_context().idempotency_key

    steps_key = await replayed(handler, max_attempts=2, backoff=(0, 0))
    assert seen == [("HTTP 503", 503)] * 2
    assert tried == [tried[0]] * 2 != [steps_key] * 2


async def test_now_uuid_and_random_are_the_same_in_a_replay_and_a_retry(app, replayed):
    seen = []

    async def handler():
        seen.append([await app.now(), await app.uuid(), await app.uuid(), await app.random()])
        await app.wait_for("go")
        if current_context().attempt == 1:
            raise RetryableError

    await replayed(handler, max_attempts=2, backoff=(0, 0))
    now, one, other, number = seen[0]
    assert seen == [seen[0]] * 3
    assert abs(now - datetime.now(UTC)) < timedelta(minutes=1)
    assert (type(one), one != other, 0 <= number < 1) == (uuid.UUID, True, True)


async def test_what_a_handle_said_is_said_again(app, replayed):
    released, seen = asyncio.Event(), []

    @app.skill
    async def research():
        await released.wait()
        await app.record_usage("gpt-4o", 7, 3)

    async def handler():
        child = await app.submit("research")
        said = [await child.get(), await child.path(), await child.usage(), await child.event_log(), await child.why()]
        seen.append(msgspec.json.encode(said))
        released.set()
        await child.result()
        await app.wait_for("go")

    await replayed(handler)
    assert seen == [seen[0]] * 2


async def test_a_run_that_a_handler_starts_through_a_client_is_started_once(app, run, client, booked):
    async def handler():
        first = await client.traverse(f"{app.name}.book", {"what": "awaited"})
        second = await client.submit(f"{app.name}.book", {"what": "submitted"})
        await crash_once()
        return [first, await second.result()]

    assert await run(handler) == booked == ["awaited", "submitted"]


async def test_a_cache_gives_what_it_gave_before_whatever_it_holds(app, replayed, passes):
    cache, seen = ResultCache(), []
    cache.set("hit", TRIP)

    async def handler():
        if passes.enter():
            for key in ("hit", "computed", "absent"):
                cache.set(key, "new")
        hit, computed = await cache.get_or_compute("hit", list), await cache.get_or_compute("computed", lambda: (1, 2))
        seen.append([hit, computed, cache.get("hit"), cache.get("absent", "default"), "absent" in cache])
        await app.wait_for("go")

    await replayed(handler)
    assert seen == [[TRIP, (1, 2), TRIP, "default", False]] * 2


async def test_a_cache_key_of_a_plain_class_does_not_get_the_value_of_another(app, run):
    class Row:
        def __init__(self, name):
            self.name = name

    async def handler():
        row = Row("first" if current_context().attempt == 1 else "second")
        value = await ResultCache().get_or_compute(row, lambda: row.name)
        await app.uuid()
        await crash_once()
        return value

    assert await run(handler) == "second"


@pytest.mark.parametrize("is_full_at_first", [True, False])
async def test_a_limiter_answers_as_it_did_before(app, replayed, passes, booked, is_full_at_first):
    limiter = RateLimiter(RateLimitPolicy(concurrency=1, max_pending=0))
    if is_full_at_first:
        await limiter.acquire("courier")

    async def handler():
        if passes.enter() and is_full_at_first:
            limiter.release("courier")
        elif passes.count == 2:
            limiter._try_to_enter("courier")
            asyncio.get_running_loop().call_later(0.05, limiter.release, "courier", context=contextvars.Context())
        try:
            async with limiter.limit("courier"):
                await app.call("book", what="courier")
        except RateLimitExceeded:
            await app.call("book", what="post")
        await app.wait_for("go")

    await replayed(handler)
    assert (booked, limiter.stats("courier").active) == (["post" if is_full_at_first else "courier"], 0)


@pytest.mark.parametrize("ending", ["replay", "retry"])
async def test_equal_calls_keep_to_their_branches(app, replayed, passes, ending):
    seen = []

    async def handler():
        is_again = passes.enter() and (ending == "replay" or current_context().attempt > 1)

        async def branch(place):
            await plain_io(0.05 * (2 - place if is_again else place))
            return await app.uuid()

        seen.append(await asyncio.gather(*map(branch, range(3))))
        if ending == "retry" and current_context().attempt == 1:
            raise RetryableError
        await app.wait_for("go")

    await replayed(handler, max_attempts=2, backoff=(0, 0))
    assert (len(set(seen[0])), seen[1]) == (3, seen[0])


@pytest.mark.parametrize("through", ["closure", "default", "method", "nested", "mutated"])
async def test_once_is_known_by_the_data_that_its_function_holds(app, run, passes, through):
    def functions(row):
        order = {"row": row}

        def inner():
            return row

        return {
            "closure": lambda: row,
            "default": lambda own=row: own,
            "method": row.lower,
            "nested": lambda: inner(),
            "mutated": lambda: order.pop("row"),
        }

    async def handler():
        got = [await app.once("send", functions(row)[through]) for row in ("cb" if passes.enter() else "ab")]
        await crash_once()
        return got

    assert await run(handler) == ["c", "b"]


async def test_what_the_bodies_of_once_change_is_not_part_of_its_content(app, replayed):
    made = []

    async def handler():
        log, count = [], 0

        def send(row):
            nonlocal count
            count += 1
            log.append(row)
            made.append(row)

        for row in "abc":
            log.append("by the handler")
            await app.once("send", send, row)
        await app.wait_for("go")

    await replayed(handler)
    assert made == list("abc")


async def test_a_divergence_names_the_variable_and_not_its_value(app, replayed):
    async def handler():
        token = f"sk-{uuid.uuid4()}"
        await app.once("fetch", lambda: len(token))
        await app.wait_for("go")

    with pytest.raises(TraversalFailed, match='"fetch" with another value of token') as failure:
        await replayed(handler)
    assert "sk-" not in failure.value.message


def test_a_field_at_its_default_is_no_part_of_the_content():
    def model(name="Order", **fields):
        return pydantic.create_model(name, amount=(int, ...), **fields)

    grown = model(note=(str, ""), tags=(list, []), id=(uuid.UUID, pydantic.Field(default_factory=uuid.uuid4)))
    tagged = grown(amount=1)
    tagged.tags.append("changed in place")
    plain = dataclasses.make_dataclass("Order", ["amount"])
    with_note = dataclasses.make_dataclass("Order", ["amount", ("note", str, "")])

    assert content_of(model()(amount=1)) == content_of(grown(amount=1))
    assert content_of(plain(1)) == content_of(with_note(1))
    others = [grown(amount=1), grown(amount=2), grown(amount=1, note="gift"), tagged, model("Refund")(amount=1)]
    assert len(set(map(content_of, others))) == 5


def test_content_does_not_change_as_stored_calls_are_found_by_it():
    assert content_of({"trip": TRIP, "tags": {"b", "a"}, "at": datetime(2030, 1, 1, tzinfo=UTC)}) == (
        b'{"at":"2030-01-01T00:00:00Z","tags":["a","b"],'
        b'"trip":["Trip",{"fare":["Fare",{"total":"1.10"}],"legs":[["BNE"]]}]}'
    )


@pytest.mark.parametrize("thread", ["to_thread", "run_in_executor", "with its context", "without it"])
async def test_a_call_from_a_handlers_thread_is_a_child_or_is_refused(app, run, client, booked, thread):
    def book():
        return asyncio.run(app.call("book", what="a"))

    async def handler():
        with ThreadPoolExecutor(1) as pool:
            starts = {
                "to_thread": lambda: asyncio.to_thread(book),
                "run_in_executor": lambda: asyncio.get_running_loop().run_in_executor(pool, book),
                "with its context": lambda: asyncio.wrap_future(pool.submit(contextvars.copy_context().run, book)),
                "without it": lambda: asyncio.wrap_future(pool.submit(book)),
            }
            await starts[thread]()

    is_refused = thread == "without it"
    with pytest.raises(TraversalFailed, match="which handler") if is_refused else contextlib.nullcontext():
        await run(handler)
    assert (len(await client.runs(node=app.name)), booked) == (1, [] if is_refused else ["a"])
