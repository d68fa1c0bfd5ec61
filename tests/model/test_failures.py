"""What a failed call says, and what it keeps to itself."""

import logging
import socket
import time
import traceback
from email.utils import formatdate

import pytest

from atfgraph.controls import retry_rate_limited
from atfgraph.model import HTTPChatModel, ModelError
from tests.model.provider import DONE, QUESTION, Trip, body, frame, refuses, says, stalls, streamed_reply, streams

SECRET = "4111111111111111"


async def failure_of(call):
    with pytest.raises(ModelError) as failure:
        await call
    return failure.value


def printed(error):
    return "".join(traceback.format_exception(error))


@pytest.mark.parametrize(
    ("status", "retryable"),
    [(307, False), (400, False), (401, False), (402, False), (408, True), (429, True), (500, True), (503, True)],
)
async def test_a_refusal_is_one_call_that_keeps_its_status_and_code(provider, model, status, retryable):
    provider.will(refuses(status, code="some_code", headers={"Location": f"{provider.url}/elsewhere"}))

    error = await failure_of(model.complete(QUESTION, schema=Trip, max_tokens=10))

    assert (error.status, error.provider_code, error.retryable, error.usage) == (status, "some_code", retryable, None)
    assert f"HTTP {status}" in str(error)
    assert len(provider.bodies) == 1


async def test_a_404_names_the_url_that_was_tried(provider):
    provider.will(body("<html>Not here</html>", 404))

    error = await failure_of(HTTPChatModel(f"{provider.url}/api", "m").complete(QUESTION))

    assert f"{provider.url}/api/chat/completions" in str(error)


@pytest.mark.parametrize(
    "content", ["Too hot", {"error": "Too hot"}, {"detail": "Too hot"}, [{"error": {"message": "Too hot"}}]]
)
async def test_the_providers_reason_is_given_whatever_its_shape(provider, model, content):
    provider.will(body(content, 400))

    assert 'It said: "Too hot"' in str(await failure_of(model.complete(QUESTION)))


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"Retry-After": "7"}, 7),
        ({"Retry-After": "1", "Retry-After-Ms": "250"}, 0.25),
        ({"Retry-After": "Wed, 21 Oct 2015 07:28:00 GMT"}, 0),
        ({"Retry-After": "soon"}, None),
        ({"Retry-After": "inf"}, None),
        ({}, None),
    ],
)
async def test_retry_after_is_kept(provider, model, headers, seconds):
    provider.will(refuses(429, headers=headers))

    assert (await failure_of(model.complete(QUESTION))).retry_after == seconds


async def test_a_retry_after_date_is_honoured(provider, model):
    due = int(time.time()) + 1
    provider.will(refuses(429, headers={"Retry-After": formatdate(due, usegmt=True)}), says("Hi."))

    reply = await retry_rate_limited(lambda: model.complete(QUESTION), base_delay=0.001)

    assert reply.text == "Hi."
    assert time.time() >= due - 0.01


async def test_an_empty_account_still_says_so_after_any_retries(provider, model):
    provider.will(refuses(429, "You exceeded your current quota.", code="insufficient_quota"))

    error = await failure_of(retry_rate_limited(lambda: model.complete(QUESTION), base_delay=0.001))

    assert (error.provider_code, error.retryable) == ("insufficient_quota", False)
    assert "out of quota or credit" in str(error)


async def test_an_error_inside_a_200_is_an_error(provider, model):
    provider.will(refuses(200, "Upstream is busy.", code=429))

    error = await failure_of(model.complete(QUESTION))

    assert (error.status, error.retryable) == (429, True)
    assert "HTTP 429" in str(error)


@pytest.mark.parametrize(
    "content",
    ["", "<html>", [], {}, {"choices": "x"}, {"choices": [{"message": {"tool_calls": [1]}}]}, {"choices": [{}]}],
)
async def test_a_200_that_is_no_completion_is_an_error(provider, model, content):
    provider.will(body(content))

    assert (await failure_of(model.complete(QUESTION))).retryable


@pytest.mark.parametrize(
    ("response", "cause", "retryable"),
    [
        (says(None, "length"), "Raise max_tokens", False),
        (says(None, "stop"), "no text and no tool call (finish_reason: stop)", True),
        (says("\n", "content_filter"), "content filter", False),
        (says(None, refusal="I will not."), "refused to answer", False),
    ],
)
async def test_an_empty_reply_names_its_cause_and_its_usage(provider, model, response, cause, retryable):
    provider.will(response)

    error = await failure_of(model.complete(QUESTION))

    assert cause in str(error)
    assert error.retryable == retryable
    assert (error.usage.model, error.usage.input_tokens, error.usage.output_tokens) == ("m", 7, 3)


async def test_a_silent_provider_times_out(provider):
    provider.will(stalls)

    error = await failure_of(HTTPChatModel(provider.url, "m", timeout=0.05).complete(QUESTION))

    assert "did not answer within 0.05 s" in str(error)
    assert error.retryable


async def test_a_provider_that_is_down_is_named():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unheard.getsockname()[1]}"
        error = await failure_of(HTTPChatModel(url, "m").complete(QUESTION))

    assert url in str(error)
    assert error.retryable


@pytest.mark.parametrize(
    "response",
    [
        says(SECRET),
        says(f'{{"legs": [{{"origin": {SECRET}}}]}}'),
        says(None, refusal=SECRET),
        body(f'{{"choices": {SECRET}'),
        refuses(500, f"Failed to parse input at pos 0: {SECRET}"),
        refuses(400, f"json_schema was missed by {SECRET}", failed_generation=SECRET),
        streams(frame(SECRET), {"error": {"message": f"Bad output: {SECRET}"}}, DONE),
        streams(frame(SECRET)),
    ],
)
async def test_no_error_quotes_the_model(provider, model, response):
    provider.will(response)

    error = await failure_of(streamed_reply(model, schema=Trip))

    assert SECRET not in printed(error)
    assert len(provider.bodies) == 1


async def test_an_echo_of_an_earlier_reply_goes_only_to_the_debug_log(provider, model, caplog):
    caplog.set_level(logging.DEBUG, "atfgraph.model")
    provider.will(refuses(422, f"Invalid input: {SECRET}"))

    error = await failure_of(model.complete([*QUESTION, {"role": "assistant", "content": SECRET}]))

    assert SECRET not in printed(error)
    assert SECRET in caplog.text


@pytest.mark.parametrize("echo", ["abc/def+ghijkl==", r"abc\/def+ghijkl\u003d\u003D", "abc%2Fdef%2Bghijkl%3D%3D"])
@pytest.mark.parametrize("given", [{"api_key": "abc/def+ghijkl=="}, {"headers": {"X-Auth": "Bearer abc/def+ghijkl=="}}])
async def test_a_key_is_hidden_however_it_was_given_and_echoed(provider, given, echo):
    provider.will(body(f'{{"error": {{"message": "Bad key: {echo}."}}}}', 401))

    assert "Bad key: [hidden]." in printed(
        await failure_of(HTTPChatModel(provider.url, "m", **given).complete(QUESTION))
    )


async def test_no_error_quotes_a_key(provider):
    provider.will(refuses(401, f"Neither sk-{SECRET} nor {SECRET[::-1]} is a key."))
    model = HTTPChatModel(f"{provider.url}?key={SECRET[::-1]}", "m", f"sk-{SECRET}")

    shown = printed(await failure_of(model.complete(QUESTION))) + repr(model)

    assert "Neither [hidden] nor [hidden] is a key." in shown
    assert SECRET not in shown
    assert SECRET[::-1] not in shown
