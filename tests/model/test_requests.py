"""What HTTPChatModel sends, and where."""

import copy
import io
from decimal import Decimal

import msgspec
import pytest
from pydantic import SecretStr

from atfgraph.model import (
    HTTPChatModel,
    ModelError,
    ModelNotConfigured,
    ModelRouter,
    Reply,
    image,
    model_from_environment,
)
from tests.model.provider import DONE, QUESTION, Leg, frame, refuses, says, streamed_reply, streams

PNG = b"\x89PNG\r\n\x1a\n"
LOOP = []
LOOP.append(LOOP)
OLD_CAP = "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead."


@pytest.mark.parametrize(
    ("base", "path"),
    [
        ("", "/v1/chat/completions"),
        ("/", "/v1/chat/completions"),
        ("/v1/", "/v1/chat/completions"),
        ("/v1beta/openai", "/v1beta/openai/chat/completions"),
        ("/v1/chat/completions", "/v1/chat/completions"),
        ("/deployments/x?api-version=1", "/deployments/x/chat/completions?api-version=1"),
    ],
)
async def test_v1_is_added_only_to_a_url_with_no_path(provider, base, path):
    await HTTPChatModel(provider.url + base, "m").complete(QUESTION)

    assert provider.requests[0].path_qs == path


def test_a_url_with_no_scheme_is_refused_at_once():
    with pytest.raises(ModelNotConfigured, match="scheme"):
        HTTPChatModel("localhost:11434", "m")


@pytest.mark.parametrize(
    "address",
    ["me:private/x@host", "me:private#x@host", "me:private?x@host", "host:99999", "[::1", "two..dots"],
)
def test_a_bad_host_or_port_is_refused_at_once_without_quoting_a_password(address):
    with pytest.raises(ModelNotConfigured, match="bad host or port") as raised:
        HTTPChatModel(f"http://{address}", "m")

    assert "private" not in str(raised.value)
    assert raised.value.__suppress_context__


async def test_a_bad_proxy_is_named_without_quoting_its_password(model, monkeypatch):
    monkeypatch.setenv("http_proxy", "http://me:private/x@127.0.0.1:1")
    monkeypatch.setenv("no_proxy", "")

    with pytest.raises(ModelNotConfigured, match="proxy") as raised:
        await model.complete(QUESTION)

    assert "private" not in str(raised.value)


@pytest.mark.parametrize("value", ["private\nX-Other: 1", 7, None])
def test_a_header_that_is_not_one_line_of_text_is_named(value):
    with pytest.raises(ModelNotConfigured, match=r"^A model's header 'X-Key' must be one line of text\.$"):
        HTTPChatModel("http://127.0.0.1", "m", headers={"X-Key": value})


@pytest.mark.parametrize("login", ["me:word", ":word"])
@pytest.mark.parametrize("other", [{"api_key": "key"}, {"headers": {"authorization": "Token key"}}], ids=str)
def test_a_login_in_the_url_cannot_go_with_another(login, other):
    with pytest.raises(ModelNotConfigured, match="cannot go with"):
        HTTPChatModel(f"http://{login}@127.0.0.1", "m", **other)


async def test_a_model_that_has_been_used_can_be_copied(model):
    await model.complete(QUESTION)

    assert str(await copy.deepcopy(model).complete(QUESTION)) == "Hi."


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda: HTTPChatModel("http://127.0.0.1", "m", SecretStr("key")), "get_secret_value"),
        (lambda: image(io.BytesIO(PNG)), "not a BytesIO"),
        (lambda: ModelRouter().register("main", "gpt-4o"), "needs a provider"),
    ],
)
def test_a_value_of_the_wrong_type_is_named(mistake, advice):
    with pytest.raises((TypeError, ModelNotConfigured), match=advice):
        mistake()


async def test_only_the_options_that_were_given_are_sent(provider, model):
    await model.complete(QUESTION, tools=[], schema=None, max_tokens=None)
    await model.complete(QUESTION, model="other", temperature=0, seed=4)

    assert provider.bodies == [
        {"model": "m", "messages": QUESTION},
        {"model": "other", "messages": QUESTION, "temperature": 0, "seed": 4},
    ]
    assert "Authorization" not in provider.requests[0].headers
    assert (model.model_name(), model.model_name("other")) == ("m", "other")


async def test_a_models_own_key_headers_and_options_go_with_every_call(provider):
    options = {"top_p": 0.5, "seed": 1, "stream_options": None}
    model = HTTPChatModel(provider.url, "m", "key\n", headers={"X-Title": "desk\n"}, options=options)
    provider.will(streams(frame("Hi."), DONE))

    await streamed_reply(model, seed=2)

    assert provider.bodies == [{"model": "m", "messages": QUESTION, "stream": True, "top_p": 0.5, "seed": 2}]
    assert provider.requests[0].headers["Authorization"] == "Bearer key"
    assert provider.requests[0].headers["X-Title"] == "desk"


async def test_options_are_sent_as_they_look_in_json(provider, model):
    await model.complete(QUESTION, logit_bias={50256: -100}, stop={"."}, top_p=Decimal("0.5"), leg=Leg(origin="BNE"))

    assert provider.bodies[0] == {
        "model": "m",
        "messages": QUESTION,
        "logit_bias": {"50256": -100},
        "stop": ["."],
        "top_p": "0.5",
        "leg": {"origin": "BNE", "nights": 1},
    }
    await model.complete(QUESTION, seed=10**20)
    assert provider.bodies[1]["seed"] == 10**20


@pytest.mark.parametrize("content", [object(), "\ud800", LOOP], ids=["an object", "a surrogate", "a loop"])
async def test_a_request_that_is_not_json_fails_before_it_is_sent(provider, model, content):
    with pytest.raises(ModelError, match="cannot be sent as JSON"):
        await model.complete([{"role": "user", "content": content}])

    assert provider.bodies == []


async def test_a_reply_survives_being_recorded_as_json(provider, model):
    provider.will(says("Hi.", tool_calls=[{"id": "a", "function": {"name": "f", "arguments": "{}"}}], signature="s"))

    reply = await model.complete(QUESTION)

    assert msgspec.json.decode(msgspec.json.encode(reply), type=Reply) == reply
    assert str(reply) == "Hi."


async def test_a_refused_max_tokens_is_renamed_and_remembered_for_that_model(provider, model):
    provider.will(refuses(400, OLD_CAP), says("Hi."))

    for name in ("reasoner", "reasoner", "plain"):
        await model.complete(QUESTION, model=name, max_tokens=10)

    caps = [(sent.get("max_tokens"), sent.get("max_completion_tokens")) for sent in provider.bodies]
    assert caps == [(10, None), (None, 10), (None, 10), (10, None)]


async def test_a_cap_that_is_merely_too_large_is_not_resent(provider, model):
    provider.will(refuses(400, "'max_tokens' or 'max_completion_tokens' is too large: 99999."))

    with pytest.raises(ModelError, match="too large"):
        await model.complete(QUESTION, max_tokens=99999)

    assert len(provider.bodies) == 1


async def test_a_wording_that_was_refused_too_is_not_remembered(provider, model):
    provider.will(refuses(400, OLD_CAP), refuses(400, OLD_CAP), says("Hi."))

    with pytest.raises(ModelError):
        await model.complete(QUESTION, max_tokens=10)
    await model.complete(QUESTION, max_tokens=10)

    assert ["max_tokens" in sent for sent in provider.bodies] == [True, False, True]


def test_an_image_can_be_a_url_bytes_or_a_file(tmp_path):
    (tmp_path / "scan").write_bytes(PNG)
    inline = {"type": "image_url", "image_url": {"url": "data:image/png;base64,iVBORw0KGgo="}}

    assert image(PNG) == image(tmp_path / "scan") == inline
    assert image("https://example.com/a", detail="low")["image_url"] == {
        "url": "https://example.com/a",
        "detail": "low",
    }


@pytest.mark.parametrize(("source", "advice"), [("scan.png", "pass a Path"), (b"text", "pass media_type")])
def test_what_is_not_clearly_an_image_is_refused(source, advice):
    with pytest.raises(ValueError, match=advice):
        image(source)


async def test_the_environment_gives_one_model_that_keeps_its_connection(provider, monkeypatch):
    monkeypatch.setenv("ATFGRAPH_MODEL_URL", provider.url)
    monkeypatch.setenv("ATFGRAPH_MODEL_NAME", "usual")
    monkeypatch.setenv("ATFGRAPH_MODEL_API_KEY", "key")

    for name in (None, None, "other"):
        await model_from_environment(name).complete(QUESTION)

    assert [sent["model"] for sent in provider.bodies] == ["usual", "usual", "other"]
    assert provider.requests[0].headers["Authorization"] == "Bearer key"
    assert len(provider.connections) == 1
    assert model_from_environment() is model_from_environment()


def test_an_empty_environment_says_what_to_set(monkeypatch):
    monkeypatch.delenv("ATFGRAPH_MODEL_URL", raising=False)
    monkeypatch.delenv("ATFGRAPH_MODEL_NAME", raising=False)

    with pytest.raises(ModelNotConfigured, match=r"ATFGRAPH_MODEL_URL.*ATFGRAPH_MODEL_NAME"):
        model_from_environment()
    with pytest.raises(ModelNotConfigured, match="ATFGRAPH_MODEL_URL") as failure:
        model_from_environment("named")
    assert "ATFGRAPH_MODEL_NAME" not in str(failure.value)
