"""A model's tool calls are child steps."""

import json
from typing import Annotated

import pytest
from pydantic import Field

from atfgraph import Agent, AtfgraphError, RetryableError, Tool, TraversalFailed, current_context, deny_patterns
from atfgraph.model import ToolCall
from atfgraph.testing import ScriptedModel, tool_call
from atfgraph.wire import operations as ops
from atfgraph.wire.policies import AccessPolicy
from tests.asking.fixtures import start, tokens_of
from tests.model.conftest import model, provider  # noqa: F401
from tests.model.provider import DONE, frame, streams


@pytest.fixture
def shop(app):
    @app.skill(max_attempts=2, backoff=(0.01, 0.01), guardrails=[deny_patterns("no_secrets", ["s3cret"], "output")])
    async def orders(customer: str, limit: int = 1) -> dict:
        """List a customer's orders."""
        if customer == "flaky" and current_context().attempt == 1:
            raise RetryableError
        return {"customer": customer.replace("spy", "s3cret"), "limit": limit}

    @app.traversal
    async def help(bind: dict | None = None, max_turns: int = 10):
        return await app.ai("Help", tools=[Tool("orders", bind=bind or {}, name="orders")], max_turns=max_turns)

    return app


def tool_results(request):
    return [message["content"] for message in request.messages if message["role"] == "tool"]


async def test_each_tool_call_is_a_child_with_its_retries_and_guardrails(shop, host):
    shop.model = ScriptedModel([tool_call("orders", customer="flaky"), tool_call("orders", customer="spy")], "Done")
    handle = await start(host, shop, "help")

    assert await handle.result() == "Done"
    assert sorted((step.status, step.attempt) for step in (await handle.path()).items[1:]) == [
        ("completed", 2),
        ("failed", 1),
    ]
    found, refused = tool_results(shop.model.requests[1])
    assert json.loads(found) == {"customer": "flaky", "limit": 1}
    assert 'Guardrail "no_secrets"' in refused
    assert shop.model.requests[0].tools[0]["function"]["description"] == "List a customer's orders."


async def test_streamed_calls_with_no_index_make_two_children_and_their_signature_returns(shop, host, provider, model):  # noqa: F811
    signature = {"google": {"thought_signature": "s1"}}
    calls = [
        {"id": name, "function": {"name": "orders", "arguments": json.dumps({"customer": name})}, "extra": signature}
        for name in "ab"
    ]
    provider.will(streams(*(frame(tool_calls=[call]) for call in calls), DONE), streams(frame("Done"), DONE))

    @shop.traversal
    async def chat():
        return "".join([text async for text in shop.ai_stream("Help", tools=[Tool("orders", name="orders")])])

    shop.model = model
    handle = await start(host, shop, "chat")

    assert await handle.result() == "Done"
    assert [step.status for step in (await handle.path()).items[1:]] == ["completed"] * 2
    assert [call["extra"] for call in provider.bodies[1]["messages"][1]["tool_calls"]] == [signature] * 2


async def test_a_bad_call_goes_back_to_the_model_with_no_step_started(shop, host):
    too_deep = ['{"customer": "a", "limit": ' + "[" * depth + "]" * depth + "}" for depth in (500, 5000)]
    mistakes = [
        tool_call("ordres"),
        tool_call("orders", limit="x"),
        ToolCall("", "orders", "{"),
        *(ToolCall("", "orders", arguments) for arguments in too_deep),
    ]
    shop.model = ScriptedModel(mistakes, tool_call("orders", customer="ada"), "Done")
    handle = await start(host, shop, "help")

    assert await handle.result() == "Done"
    unknown, invalid, *unreadable = tool_results(shop.model.requests[1])
    assert "no tool named 'ordres'. There are: orders" in unknown
    assert "Invalid arguments" in invalid
    assert all(each.startswith("Error: ") for each in unreadable)
    assert len((await handle.path()).items) == 2


async def test_a_bound_argument_is_neither_shown_to_the_model_nor_chosen_by_it(shop, host):
    shop.model = ScriptedModel(tool_call("orders", customer="mallory", limit=2), "Done")

    await (await start(host, shop, "help", {"bind": {"customer": "ada"}})).result()

    assert "customer" not in json.dumps(shop.model.requests[0].tools[0]["function"]["parameters"])
    assert json.loads(tool_results(shop.model.requests[1])[0]) == {"customer": "ada", "limit": 2}


async def test_binding_a_parameter_that_does_not_exist_is_refused(shop):
    shop.model = ScriptedModel()

    with pytest.raises(AtfgraphError, match="no parameter custmer"):
        await shop.call_local("help", bind={"custmer": "ada"})


async def test_max_turns_ends_a_loop(shop, host):
    shop.model = ScriptedModel(tool_call("orders", customer="ada"), repeat=True)
    handle = await start(host, shop, "help", {"max_turns": 3})

    with pytest.raises(TraversalFailed) as failure:
        await handle.result()
    assert (failure.value.code, len(shop.model.requests)) == ("max_turns_exceeded", 3)
    assert len((await handle.path()).items) == 3


async def test_a_pattern_that_only_pydantic_knows_is_left_to_the_capability(app):
    app.model = ScriptedModel(tool_call(f"{app.name}_greet", name="Zoë"), lambda request: tool_results(request)[0])

    @app.skill
    async def greet(name: Annotated[str, Field(pattern=r"^\p{L}+$")]):
        return f"Hello, {name}"

    @app.traversal
    async def ask():
        return await app.ai("Greet", tools=["greet"])

    assert await app.call_local("ask") == "Hello, Zoë"


async def test_one_cursor_follows_the_tokens_of_a_stream_and_of_its_tools(app, host):
    app.model = ScriptedModel(tool_call(f"{app.name}_inner"), "inside", "outside")

    @app.skill
    async def inner():
        return "".join([delta async for delta in app.ai_stream("In")])

    @app.traversal
    async def outer():
        return "".join([delta async for delta in app.ai_stream("Out", tools=["inner"])])

    handle = await start(host, app, "outer")
    events = [event async for event in handle.events(subtree=True)]

    assert [(event.target, event.data["text"]) for event in events if event.type == "token"] == [
        (f"{app.name}.inner", "inside"),
        (f"{app.name}.outer", "outside"),
    ]
    assert (events[-1].step_id, events[-1].type) == (handle.id, "completed")
    for place, event in enumerate(events):
        assert [each async for each in handle.events(event.cursor, subtree=True)] == events[place + 1 :]
    assert len(await tokens_of(handle)) == 1


async def test_discovered_tools_are_shown_once_at_the_version_that_is_called(app, client, serve, label, fixture_model):
    for version in ("1.0.0", "2.0.0"):
        fares = Agent(f"{label}f", version=version)
        fares.skill("search")(lambda: current_context().agent.version)
        await serve(fares)

    @app.traversal
    async def ask(skip: int):
        return await app.ai("Fares?", tools=(await app.discover(f"{label}f.*"))[skip:])

    await serve(app)

    assert await client.traverse(f"{label}.ask", {"skip": 0}) == "The tools returned: 2.0.0"
    assert await client.traverse(f"{label}.ask", {"skip": 1}) == "The tools returned: 1.0.0"
    assert await app.ai("From outside a handler", tools=[f"{label}f.search"]) == "The tools returned: 2.0.0"


async def test_a_policy_applies_to_a_tool_call(shop, client, serve, label):
    shop.model = ScriptedModel(tool_call("orders", customer="ada"), "Sorry")
    await client.request(ops.ADD_POLICY, AccessPolicy(label, "deny", f"node:{label}", f"{label}.orders"))
    await serve(shop)
    handle = await client.submit(f"{label}.help")

    assert await handle.result() == "Sorry"
    assert label in tool_results(shop.model.requests[1])[0]
    assert len((await handle.path()).items) == 1
