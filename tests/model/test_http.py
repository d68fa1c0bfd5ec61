"""A call speaks HTTP as providers, gateways and proxies do."""

import asyncio
import base64
import contextlib
import gzip
import json
import ssl

import pytest

from atfgraph.model import HTTPChatModel, ModelError
from tests.model.provider import DONE, QUESTION, frame, says, streams
from tests.support.processes import python_output, self_signed
from tests.support.waiting import until

ANSWER = json.dumps({"choices": [{"message": {"content": "Hi."}, "finish_reason": "stop"}]}).encode()
LONG_QUESTION = [{"role": "user", "content": "é" * 10_000_000}]  # More than the sockets' buffers hold.
ASK = """
import asyncio, sys, uvloop
from atfgraph.model import HTTPChatModel, ModelError
async def ask():
    model = HTTPChatModel(sys.argv[1], "m", "provider-key")
    try:
        print(await model.complete([]), await model.complete([]))
    except ModelError as error:
        print(error)
asyncio.run(ask())
uvloop.run(ask())
"""


def response(body=ANSWER, *headers, status=b"200 OK"):
    return b"\r\n".join([b"HTTP/1.1 " + status, b"Content-Length: %d" % len(body), *headers, b"", body])


def login(text):
    return "Basic " + base64.b64encode(text.encode()).decode()


async def read_head(reader):
    first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
    return {"": first} | dict(line.split(": ", 1) for line in lines)


async def read_request(reader):
    head = await read_head(reader)
    await reader.readexactly(int(head["Content-Length"]))
    return head


@pytest.fixture
async def listen():
    """Serve each connection with `talk(reader, writer)`, and return the address."""
    servers, talks = [], []

    async def listen(talk, **options):
        async def serve(reader, writer):
            talks.append(asyncio.current_task())
            with contextlib.closing(writer), contextlib.suppress(EOFError, OSError, asyncio.CancelledError):
                await talk(reader, writer)

        servers.append(await asyncio.start_server(serve, "127.0.0.1", 0, **options))
        return f"127.0.0.1:{servers[-1].sockets[0].getsockname()[1]}"

    yield listen
    for server in servers:
        server.close()
    for talk in talks:
        talk.cancel()
    await asyncio.gather(*talks)


def answering(heads):
    async def talk(reader, writer):
        while True:
            heads.append(await read_request(reader))
            writer.write(response())

    return talk


def once(sent):
    async def talk(reader, writer):
        await read_request(reader)
        writer.write(sent)

    return talk


@pytest.mark.parametrize(
    "sent",
    [
        response(gzip.compress(ANSWER), b"Content-Encoding: gzip", b"Connection: close"),
        b"HTTP/1.1 102 Processing\r\n\r\nHTTP/1.1 103 Early Hints\r\n\r\n" + response(ANSWER, b"Connection: close"),
        b"HTTP/1.0 200 OK\r\n\r\n" + ANSWER,
    ],
    ids=["compressed", "after interim responses", "ended by hanging up"],
)
async def test_a_reply_is_read_however_it_is_framed(listen, sent):
    model = HTTPChatModel(f"http://{await listen(once(sent))}", "m", timeout=5, max_connections=1)

    assert [str(await model.complete(QUESTION)) for _ in range(2)] == ["Hi.", "Hi."]


@pytest.mark.parametrize(
    "sent",
    [b"", b"SSH-2.0-private\r\n", response()[:-5], response(b"private", b"Content-Encoding: gzip")],
    ids=["nothing", "not HTTP", "cut short", "badly compressed"],
)
async def test_a_broken_response_is_a_model_error_and_frees_its_connection(listen, sent):
    model = HTTPChatModel(f"http://{await listen(once(sent))}", "m", timeout=5, max_connections=1)

    for _ in range(2):
        with pytest.raises(ModelError, match=r"The connection to .* failed") as raised:
            await model.complete(QUESTION)
        assert raised.value.retryable
        assert "private" not in str(raised.value)


async def test_a_malformed_chunk_behind_a_slow_reader_is_a_model_error(listen):
    event = b'data: {"choices": [{"delta": {"content": "Hi"}}]}\n\n'
    is_behind, is_dropped = asyncio.Event(), asyncio.Event()

    async def talk(reader, writer):
        await read_request(reader)
        writer.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%b\r\n" % (len(event), event))
        await is_behind.wait()
        writer.write(b"zz\r\n")
        await reader.read()
        is_dropped.set()

    stream = HTTPChatModel(f"http://{await listen(talk)}", "m", timeout=5).stream(QUESTION)
    assert await anext(stream) == "Hi"
    is_behind.set()
    await is_dropped.wait()

    with pytest.raises(ModelError, match="The connection to"):
        await anext(stream)


async def test_a_refusal_with_no_body_keeps_its_status(listen):
    address = await listen(once(b"HTTP/1.1 204 No Content\r\n\r\n"))

    with pytest.raises(ModelError, match="HTTP 204"):
        await HTTPChatModel(f"http://{address}", "m").complete(QUESTION)


async def test_long_and_short_requests_share_a_connection(listen):
    heads, connections = [], []

    async def talk(reader, writer):
        connections.append(writer)
        await answering(heads)(reader, writer)

    model = HTTPChatModel(f"http://{await listen(talk)}", "m")

    assert [str(await model.complete(asked)) for asked in (LONG_QUESTION, QUESTION)] == ["Hi.", "Hi."]
    assert [head[""] for head in heads] == ["POST /v1/chat/completions HTTP/1.1"] * 2
    assert len(connections) == 1


async def test_a_stream_that_has_all_arrived_frees_its_connection_before_it_is_read(provider):
    model = HTTPChatModel(provider.url, "m", timeout=5, max_connections=1)
    provider.will(streams(frame("One"), frame("Two", "stop"), DONE), says("Hi."))

    answers = [str(await model.complete(QUESTION)) async for delta in model.stream(QUESTION) if delta]

    assert answers == ["Hi.", "Hi."]


async def test_a_url_is_sent_escaped_and_its_login_as_a_header(provider):
    await HTTPChatModel(provider.url.replace("//", "//me:p%40ss@") + "/é x?a=b c", "m").complete(QUESTION)

    request = provider.requests[0]
    assert request.raw_path == "/%C3%A9%20x/chat/completions?a=b+c"
    assert (request.headers["Authorization"], f"http://{request.host}") == (login("me:p@ss"), provider.url)


async def test_a_given_header_replaces_the_usual_one_whatever_its_case(provider):
    headers = {"authorization": "Token other", "user-agent": "desk", "Host": "models.internal"}

    await HTTPChatModel(provider.url, "m", "key", headers=headers).complete(QUESTION)

    assert {name: provider.requests[0].headers.getall(name) for name in headers} == {
        name: [value] for name, value in headers.items()
    }


async def test_models_that_share_a_connection_send_their_own_keys(provider):
    models = [HTTPChatModel(provider.url, "m", key) for key in ("first", None, "second")]

    for model in models * 2:
        await model.complete(QUESTION)

    keys = [request.headers.get("Authorization") for request in provider.requests]
    assert (keys, len(provider.connections)) == (["Bearer first", None, "Bearer second"] * 2, 1)


async def test_a_proxy_gets_the_whole_url_and_its_own_login(listen, monkeypatch):
    heads = []
    monkeypatch.setenv("http_proxy", f"http://gate:word@{await listen(answering(heads))}")
    monkeypatch.setenv("no_proxy", "")
    model = HTTPChatModel("http://me:pass@models.invalid:81/v1?a=1", "m")

    for _ in range(2):
        await model.complete(QUESTION)

    assert [(head[""], head["Proxy-Authorization"], head["Authorization"]) for head in heads] == [
        ("POST http://models.invalid:81/v1/chat/completions?a=1 HTTP/1.1", login("gate:word"), login("me:pass"))
    ] * 2


@pytest.fixture
def tls(tmp_path, monkeypatch):
    """What a provider on HTTPS listens with, and its certificate."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    certificate, key = self_signed(tmp_path)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(certificate, key)
    return context, certificate


@pytest.fixture
async def secure(listen, tls):
    """A provider on HTTPS: its address, its certificate and the heads of its requests."""
    heads = []
    return await listen(answering(heads), ssl=tls[0]), tls[1], heads


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("ending", ["refused", "cancelled"])
async def test_a_long_request_that_has_ended_is_sent_no_further(listen, tls, monkeypatch, scheme, ending):
    begun, ended, lengths = asyncio.Event(), asyncio.Event(), []

    async def talk(reader, writer):
        await read_head(reader)
        begun.set()
        writer.write(response(b"{}", status=b"413 Too Large") if ending == "refused" else b"")
        await ended.wait()
        length = 0
        with contextlib.suppress(OSError):
            while data := await reader.read(1 << 20):
                length += len(data)
        lengths.append(length)

    # aiohttp reads SSL_CERT_FILE once, at import.
    monkeypatch.setattr("aiohttp.connector._SSL_CONTEXT_VERIFIED", ssl.create_default_context(cafile=tls[1]))
    address = await listen(talk, ssl=tls[0] if scheme == "https" else None)
    call = asyncio.create_task(HTTPChatModel(f"{scheme}://{address}", "m").complete(LONG_QUESTION))
    await begun.wait()
    if ending == "cancelled":
        call.cancel()
    with pytest.raises(ModelError if ending == "refused" else asyncio.CancelledError):
        await call
    ended.set()

    await until(lambda: lengths, "the connection to close")
    assert lengths[0] < 20_000_000


async def test_a_provider_is_sent_nothing_until_its_certificate_is_trusted(secure, monkeypatch):
    address, certificate, heads = secure

    assert (await python_output(ASK, f"https://{address}")).count("certificate verify failed") == 2
    assert heads == []

    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    assert await python_output(ASK, f"https://{address}") == "Hi. Hi.\n" * 2


async def test_through_a_tunnel_the_proxy_and_the_provider_each_see_only_their_own_key(listen, secure, monkeypatch):
    address, certificate, heads = secure
    tunnels = []

    async def copy(reader, writer):
        with contextlib.closing(writer):
            while data := await reader.read(65536):
                writer.write(data)

    async def tunnel(reader, writer):
        tunnels.append(await read_head(reader))
        far_reader, far_writer = await asyncio.open_connection(*address.split(":"))
        writer.write(b"HTTP/1.1 200 Connected\r\n\r\n")
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    monkeypatch.setenv("https_proxy", f"http://gate:word@{await listen(tunnel)}")
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))

    assert await python_output(ASK, f"https://{address}") == "Hi. Hi.\n" * 2

    def shown(head):
        return head[""], head.get("Proxy-Authorization"), head.get("Authorization")

    assert list(map(shown, tunnels)) == [(f"CONNECT {address} HTTP/1.1", login("gate:word"), None)] * 2
    assert list(map(shown, heads)) == [("POST /v1/chat/completions HTTP/1.1", None, "Bearer provider-key")] * 4
