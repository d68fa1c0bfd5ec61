"""Tests run against real servers, each with its own PostgreSQL."""

import contextlib
import os
import uuid

import aiohttp
import dj_database_url
import pytest

from atfgraph import Agent, Client
from atfgraph.transport.endpoint import Endpoint
from atfgraph.wire import operations as ops
from atfgraph.wire.access import CreateKey
from atfgraph.wire.fields import Nothing
from atfgraph.worker import Worker
from tests.support.manual import ManualWorker
from tests.support.processes import Processes
from tests.support.relay import Relay
from tests.support.server import Server
from tests.support.waiting import until


@pytest.fixture(autouse=True)
def _no_settings_from_outside(monkeypatch):
    for name in list(os.environ):
        if name.startswith("ATFGRAPH_") and not name.endswith("CACHE"):
            monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def shared_server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server")) as server:
        yield server


@pytest.fixture
def server(request, tmp_path, monkeypatch, _no_settings_from_outside):
    """The server that the SDK finds. `@pytest.mark.own_server(SETTING=…)` gives a test one that it may break."""
    with contextlib.ExitStack() as stack:
        if mark := request.node.get_closest_marker("own_server"):
            server = stack.enter_context(Server(tmp_path / "home", **mark.kwargs))
        else:
            server = request.getfixturevalue("shared_server")
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        before = len(server.errors())
        yield server
        if not request.node.get_closest_marker("server_logs_errors"):
            assert server.errors()[before:] == [], server.log_file.read_text()[-5000:]


@pytest.fixture(scope="session")
def django_db_setup(shared_server):
    """The ORM of a test marked `django_db` looks at the shared server's database."""
    from django.db import connection

    found = dj_database_url.parse(shared_server.database_url)
    connection.settings_dict.update({name: found[name] for name in ("NAME", "USER", "PASSWORD", "HOST")}, OPTIONS={})


@pytest.fixture(params=["link", "http"])
def transport(request, monkeypatch, _no_settings_from_outside):
    """Runs a test over both."""
    monkeypatch.setenv("ATFGRAPH_TRANSPORT", request.param)
    return request.param


@pytest.fixture
async def stack():
    async with contextlib.AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def _transport_first(request):
    if "transport" in request.fixturenames:
        request.getfixturevalue("transport")


@pytest.fixture
async def client(server, _transport_first):
    async with Client() as client:
        yield client


@pytest.fixture
def label():
    return f"n{uuid.uuid4().hex[:10]}"


@pytest.fixture
def app(label):
    return Agent(label, version="1.0.0")


@pytest.fixture
def serve(client, stack):
    """Start a worker in this process."""
    return lambda agent, **options: stack.enter_async_context(
        Worker(agent, **{"grace_seconds": 0, "warm_seconds": 1} | options)
    )


@pytest.fixture
def manual(client, label):
    return lambda node=label, client=client, **options: ManualWorker(client, node, **options).register()


@pytest.fixture
def processes(tmp_path):
    with contextlib.closing(Processes(tmp_path)) as processes:
        yield processes


@pytest.fixture
def served(client):
    """Wait until a target has a live worker."""

    async def is_live(target):
        return any(each.live_workers for each in await client.discover(target))

    return lambda target: until(lambda: is_live(target), f"a worker for {target}")


@pytest.fixture
async def relay(server):
    async with Relay(server.port) as relay:
        relay.endpoint = lambda: Endpoint(relay.url, server.api_key)
        yield relay


@pytest.fixture
def key_for(client):
    async def create(role, nodes=(), name=None):
        return await client.request(
            ops.CREATE_KEY, CreateKey(name or f"{role}-{uuid.uuid4().hex[:8]}", role, list(nodes))
        )

    return create


@pytest.fixture
def client_for(key_for, stack):
    async def connect(role, nodes=(), name=None):
        key = await key_for(role, nodes, name)
        client = await stack.enter_async_context(Client(api_key=key.key))
        client.key = key
        return client

    return connect


@pytest.fixture
async def http(server):
    """Plain HTTP with the admin key."""
    headers = {"Authorization": f"Bearer {server.api_key}"}
    async with aiohttp.ClientSession(server.url, headers=headers, connector=aiohttp.TCPConnector(limit=0)) as session:
        yield session


@pytest.fixture
async def console(server, client):
    """Plain HTTP with the cookies of a signed-in admin."""
    async with aiohttp.ClientSession(server.url, cookie_jar=aiohttp.CookieJar(unsafe=True)) as session:
        await session.get((await client.request(ops.CREATE_SIGN_IN_LINK, Nothing())).path)
        yield session


@pytest.fixture(scope="session")
def second_server(shared_server, tmp_path_factory):
    with Server(tmp_path_factory.mktemp("second"), DATABASE_URL=shared_server.database_url) as second:
        yield second
        assert second.errors() == []


@pytest.fixture
async def elsewhere(second_server, server):
    """A client of a second server on the same database."""
    async with Client(second_server.url, server.api_key) as client:
        yield client
