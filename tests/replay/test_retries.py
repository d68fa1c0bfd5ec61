"""A retry does not repeat what a handler's own second try had done."""

import asyncio
import contextlib
import time

import pytest

from atfgraph import ModelError, RetryableError, Tool, TraversalFailed, current_context
from atfgraph.controls import retry_rate_limited
from atfgraph.testing import Sandbox, ScriptedModel, tool_call


@pytest.fixture
def charge():
    """Fails twice, and then lists each charge in `done`."""

    async def charge():
        charge.tries += 1
        if charge.tries <= 2:
            raise ConnectionError
        charge.done.append(current_context().idempotency_key)

    charge.tries, charge.done = 0, []
    return charge


@pytest.mark.parametrize("is_timed", [False, True])
@pytest.mark.parametrize("kind", ["once", "child"])
async def test_what_succeeded_at_a_later_try_is_kept(app, run, charge, kind, is_timed):
    app.skill(charge)

    async def handler():
        for _ in range(3):
            with contextlib.suppress(ConnectionError, TraversalFailed):
                call = app.once("charge", charge) if kind == "once" else app.call("charge")
                await asyncio.wait_for(call, 20 if is_timed else None)
                break
        if current_context().attempt < 3:
            raise RetryableError("The mail server is down.")
        return "mailed"

    assert await run(handler, max_attempts=3, backoff=(0, 0)) == "mailed"
    assert (charge.tries, len(charge.done)) == (3, 1)


async def test_it_is_kept_by_a_retry_of_the_run(app, client, serve, charge):
    app.skill(charge)
    outages = ["mail"]

    @app.traversal
    async def main():
        for _ in range(3):
            with contextlib.suppress(TraversalFailed):
                await app.call("charge")
                break
        if outages:
            raise ValueError(outages.pop())

    await serve(app)
    handle = await client.submit(f"{app.name}.main")
    with pytest.raises(TraversalFailed):
        await handle.result(timeout=25)
    await (await handle.retry()).result(timeout=25)
    assert len(charge.done) == 1


async def test_tools_that_ran_after_a_rate_limit_do_not_run_again(app, run, booked):
    asked = []

    def reply(request):
        asked.append(request)
        if len(asked) == 1:
            raise ModelError("Slow down.", status=429, retryable=True, retry_after=0.01)
        return "done" if request.messages[-1]["role"] == "tool" else tool_call("book", what=f"refund {len(asked)}")

    app.model = ScriptedModel(reply, repeat=True)

    async def handler():
        await retry_rate_limited(lambda: app.ai("Refund it.", tools=[Tool("book", name="book")]))
        if current_context().attempt == 1:
            raise RetryableError("The mail server is down.")

    await run(handler, max_attempts=2, backoff=(0, 0))
    assert booked == ["refund 2"]


async def test_a_replay_gives_up_at_the_same_try_though_it_skips_the_pauses(app, passes):
    app.model = ScriptedModel(ModelError("Slow down.", status=429, retryable=True, retry_after=0.1), repeat=True)

    @app.traversal
    async def main():
        deadline = time.monotonic() + (3600 if passes.enter() else 0)
        with contextlib.suppress(ModelError):
            await retry_rate_limited(lambda: app.ai("Hello."), deadline=deadline)
        await app.sleep(60)

    async with Sandbox(app, replay=True) as box:
        await box.run(f"{app.name}.main")
    assert (passes.count, len(app.model.requests)) == (2, 1)
