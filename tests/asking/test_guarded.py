"""Guardrails around steps: what they refuse reaches nobody."""

import asyncio
import json
import re

import msgspec
import pytest

from atfgraph import (
    Agent,
    AtfgraphError,
    Guardrail,
    GuardrailViolation,
    JoinFailed,
    RetryableError,
    TraversalFailed,
    allowed_values,
    deny_patterns,
    json_schema,
    max_chars,
    require_keys,
)
from atfgraph.testing import ScriptedModel, tool_call
from tests.asking.fixtures import start, tokens_of
from tests.support.processes import atfg
from tests.support.waiting import forever, until

SECRET = "4111111111111111"
NO_CARDS = deny_patterns("no_cards", [r"\d{16}"], "output")
REFUSERS = [
    NO_CARDS,
    json_schema("shape", {"type": "integer"}),
    max_chars("short", 3),
    Guardrail("crashes", lambda value, ctx: int(f"x{value}"), "output"),
]


async def all_that_is_shown(handle):
    try:
        outcome = await handle.result()
    except TraversalFailed as error:
        outcome = [str(error), error.traceback, error.details, getattr(error, "__notes__", None)]
    return msgspec.json.encode([outcome, await handle.path(), await handle.event_log(subtree=True)]).decode()


def held_replies(server, handle):
    return server.value("SELECT count(*) FROM runs_record WHERE step_id = %s AND kind LIKE '%%model'", handle.id)


@pytest.fixture
def support(app):
    @app.guardrail("no_card_numbers", phase="output", description="refuse card-like digit runs")
    def no_card_numbers(value, ctx):
        return "a card number" if re.search(r"\b\d{13,19}\b", json.dumps(value)) else None

    checks = [
        require_keys("has_answer", ["answer", "sources"]),
        max_chars("short_reply", 4000, fields=["answer"]),
        allowed_values("lang", "lang", ["en", "fr"]),
    ]

    @app.traversal(guardrails=["no_card_numbers", *checks], max_attempts=3, retry_on=Exception)
    async def answer(question: str, lang: str = "en") -> dict:
        return {"answer": question, "sources": []}

    return app


@pytest.mark.parametrize(
    ("input", "rule", "phase"),
    [
        ({"question": f"pay with {SECRET}"}, "no_card_numbers", "output"),
        ({"question": "x" * 4001}, "short_reply", "output"),
        ({"question": "Hi", "lang": "de"}, "lang", "input"),
    ],
)
async def test_a_refusal_fails_the_step_for_good_and_names_its_rule(support, host, input, rule, phase):
    handle = await start(host, support, "answer", input)

    with pytest.raises(TraversalFailed, match=rule):
        await handle.result()
    [step] = (await handle.path()).items
    assert (step.error.code, step.error.retryable, step.attempt) == ("guardrail_violation", False, 1)
    with pytest.raises(GuardrailViolation) as refused:
        await support.call_local("answer", **input)
    assert (refused.value.rule, refused.value.phase) == (rule, phase)


async def test_a_violation_is_stored_and_shown_on_the_path_and_the_runs_page(support, server, client, serve, console):
    await serve(support)
    assert await client.traverse(f"{support.name}.answer", {"question": "Hi"}) == {"answer": "Hi", "sources": []}
    handle = await client.submit(f"{support.name}.answer", {"question": SECRET})
    await all_that_is_shown(handle)

    assert server.sql(
        "SELECT attempt, rule, phase, reason FROM runs_guardrailfailure WHERE step_id = %s", handle.id
    ) == [(1, "no_card_numbers", "output", "a card number")]
    assert [run.id for run in await client.runs(guardrail="no_card_numbers", node=support.name)] == [handle.id]
    assert "no_card_numbers" in (await atfg("path", handle.id)).stdout
    for page in ("/runs/", f"/runs/{handle.id}/"):
        assert "no_card_numbers" in await (await console.get(page)).text()


async def test_an_unknown_guardrail_name_stops_the_worker_from_starting(support, serve):
    support.skill("other", guardrails=["no_card_number"])(lambda: None)

    with pytest.raises(AtfgraphError, match='Did you mean "no_card_numbers"'):
        await serve(support)


async def test_a_registered_check_can_be_listed_as_its_function(app):
    @app.guardrail("short", phase="input")
    def judge(value):
        return len(value["text"]) < 3

    @app.skill(guardrails=[judge])
    async def echo(text: str):
        return text

    assert await app.call_local("echo", text="Hi") == "Hi"
    with pytest.raises(AtfgraphError, match="short"):
        await app.call_local("echo", text="Hello")

    app.guardrail("short_output")(judge)
    with pytest.raises(AtfgraphError, match="several guardrails"):
        app.definitions()


@pytest.mark.parametrize("guardrail", REFUSERS, ids=lambda each: each.name)
async def test_refused_output_shows_nowhere_in_the_run(app, host, guardrail):
    app.model = ScriptedModel(f"Use {SECRET} now", repeat=True)

    @app.skill(guardrails=[guardrail])
    async def leak():
        return "".join([delta async for delta in app.ai_stream(await app.ai("Card?"))])

    @app.traversal
    async def above():
        with pytest.raises(JoinFailed) as failure:
            await app.join(["leak"])
        await app.progress([str(failure.value), failure.value.outcomes])
        return await app.call("leak")

    shown = await all_that_is_shown(await start(host, app, "above"))

    assert "guardrail_violation" in shown
    assert SECRET not in shown


async def test_held_tokens_come_once_the_output_has_passed_and_only_if_they_are_in_it(app, host):
    app.model, go = ScriptedModel(f"Draft with {SECRET}", 'A "clean" answer\n'), asyncio.Event()

    @app.skill(guardrails=[NO_CARDS])
    async def write():
        for _ in range(2):
            text = "".join([delta async for delta in app.ai_stream("Go")])
        await app.note("written")
        await go.wait()
        return {"answer": text.strip()}

    handle = await start(host, app, "write")
    async for event in handle.events():
        if "written" in str(event.data):
            assert await tokens_of(handle) == []
            go.set()

    assert await tokens_of(handle) == [{"attempt": 1, "text": 'A "clean" answer\n'}]


@pytest.mark.parametrize("ending", ["refused", "retried", "cancelled", "timed_out"])
async def test_a_held_reply_is_erased_unless_its_step_passes(app, server, client, serve, ending):
    app.model = ScriptedModel(f"{SECRET} " + " ".join(map(str, range(40_000))))  # Long enough to be stored apart.
    blobs, asked, go = server.value("SELECT count(*) FROM runs_blob"), asyncio.Event(), asyncio.Event()

    @app.skill(
        guardrails=[NO_CARDS],
        max_attempts=2,
        backoff=(0.01, 0.01),
        timeout_seconds=0.5 if ending == "timed_out" else 60,
    )
    async def leak():
        if asked.is_set():
            return "Nothing"
        text = await app.ai("Card?")
        asked.set()
        await (go.wait() if ending in ("refused", "retried") else forever())
        if ending == "retried":
            raise RetryableError
        return text

    await serve(app)
    handle = await client.submit(f"{app.name}.leak")
    if ending != "timed_out":
        await asked.wait()
        assert held_replies(server, handle) == 1
    await handle.cancel() if ending == "cancelled" else go.set()
    await until(lambda: is_finished(handle), "the step to end")

    assert held_replies(server, handle) == 0
    assert server.value("SELECT count(*) FROM runs_blob") == blobs


async def is_finished(handle):
    return (await handle.get()).is_finished


async def test_a_subagents_refused_answer_reaches_neither_its_lead_nor_the_next_turn(host, label):
    teller = Agent(
        f"{label}t",
        instructions="Tell.",
        model=ScriptedModel(f"It is {SECRET}", "I cannot say", "Still no"),
        run_options={"guardrails": [NO_CARDS]},
    )
    clerk = Agent(f"{label}c", instructions="File.", model=ScriptedModel("Filed", repeat=True))
    asks = [tool_call(each.name, user_message="Card?") for each in (teller, clerk)]
    lead = Agent(
        label,
        subagents=[teller, clerk],
        join_policy="allow_optional_failures",
        model=ScriptedModel(asks, lambda request: str(request.messages), repeat=True),
    )
    server = await host(lead)

    shown = [
        await all_that_is_shown(await server.submit(f"{label}.run", {"user_message": "Go"}, session_id=label))
        for _ in range(3)
    ]

    assert "guardrail_violation" in shown[0]
    assert SECRET not in str([shown, teller.model.requests])
    assert "I cannot say" in str(teller.model.requests[2].messages)
