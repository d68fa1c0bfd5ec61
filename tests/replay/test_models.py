"""Ordinary edits do not disturb a model's replies, and no retry repeats a tool."""

import itertools
import time

import pytest

from atfgraph import Agent, ModelError, Tool, TraversalFailed
from atfgraph.testing import ScriptedModel, tool_call
from tests.asking.fixtures import until_parked
from tests.replay.conftest import crash_once
from tests.support.waiting import until_status


@pytest.fixture
def refunds(app):
    """The model words its call differently each time, so a reply that is asked for again refunds again."""
    refunds, wordings = [], itertools.count()

    def reply(request):
        if request.messages[-1]["role"] == "tool":
            return "Refunded."
        return tool_call("refund", reason=f"wording {next(wordings)}")

    app.model = ScriptedModel(reply, repeat=True)
    app.skill(name="refund")(lambda reason: refunds.append(reason))
    return refunds


async def test_instructions_and_a_tools_description_may_change_under_a_run(app, replayed, refunds):
    async def handler():
        tool = Tool("refund", name="refund", description=f"As of {time.time()}.")
        answer = await app.ai("Refund", instructions=f"It is {time.time()}.", system="For Kim.", tools=[tool])
        await app.wait_for("go")
        return answer

    assert (await replayed(handler), len(refunds), len(app.model.requests)) == ("Refunded.", 1, 2)
    system, _ = app.model.requests[0].messages
    assert (system["role"], system["content"][:5], system["content"][-10:]) == ("system", "It is", "\n\nFor Kim.")


async def test_an_agent_that_awaits_an_approval_survives_new_instructions_and_a_new_skill(label, server, client, serve):
    model = ScriptedModel(tool_call("refund"), "Refunded.")

    def agent(instructions, *more):
        app = Agent(label, model=model, instructions=instructions)
        for name in ("refund", *more):
            app.skill(name=name, description=instructions)(lambda: app.approval("Refund?"))
        return app

    worker = await serve(agent("Help."))
    handle = await client.submit(f"{label}.run", {"user_message": "Refund"})
    await until_parked(server, handle)
    await worker.__aexit__()
    await serve(agent("Help, briefly.", "exchange"))
    await client.decide((await client.approvals(handle.id))[0].id, True)

    assert ((await handle.result(timeout=20))["final_text"], len(model.requests)) == ("Refunded.", 2)


@pytest.mark.parametrize("after", ["a crash", "a wait", "a failure"])
async def test_another_system_text_does_not_repeat_a_tool(app, run, refunds, after):
    async def handler():
        await app.ai("Refund", system=f"It is {time.time()}.", tools=[Tool("refund", name="refund")])
        if after == "a failure":
            raise ConnectionError
        await (crash_once() if after == "a crash" else app.sleep(1.5))

    with pytest.raises(TraversalFailed, match=r"replay_diverged.*instructions=.*app\.now\(\)"):
        await run(handler, max_attempts=2, retry_on=ConnectionError, backoff=(0, 0))
    assert len(refunds) == 1


@pytest.mark.parametrize("attempts", [2, 1], ids=["next attempt", "retry()"])
async def test_a_tool_loop_goes_on_from_the_turn_that_failed(app, client, serve, attempts):
    called = []
    app.model = ScriptedModel(tool_call("pay"), tool_call("pay"), ModelError("HTTP 429", status=429), "Paid.")

    @app.skill
    async def pay():
        called.append(None)
        if len(called) == 1:
            raise ConnectionError("The bank is down.")

    @app.traversal(max_attempts=attempts, retry_on=ModelError, backoff=(0, 0))
    async def main():
        return await app.ai("Pay", tools=[Tool("pay", name="pay")])

    await serve(app)
    handle = await client.submit(f"{app.name}.main")
    if attempts == 1:
        await until_status(handle, "failed")
        handle = await handle.retry()

    assert (await handle.result(timeout=20), len(called), len(app.model.requests)) == ("Paid.", 2, 4)
    assert app.model.requests[3].messages == app.model.requests[2].messages


async def test_a_retry_asks_again_for_a_reply_that_called_no_tool(app, run):
    app.model = ScriptedModel("first", "second")

    async def handler():
        if (draft := await app.ai("Draft")) == "first":
            raise ConnectionError
        return draft

    assert await run(handler, max_attempts=2, retry_on=ConnectionError, backoff=(0, 0)) == "second"
