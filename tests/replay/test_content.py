"""What tells one call from another, what a replayed error keeps, and what a divergence may show."""

import asyncio
import collections
import functools
import io
import ipaddress
import logging
import os
import sqlite3
import threading
import types
import uuid
from email.message import EmailMessage

import aiohttp
import attrs
import httpx2
import msgspec
import pydantic
import pytest
import yarl

from atfgraph import RetryableError, TraversalFailed, current_context
from atfgraph.attempt import values
from atfgraph.replay.content import content_of
from atfgraph.testing import Sandbox


@pytest.fixture
def sandboxed(app):
    async def run(handler):
        app.traversal(name="main", max_attempts=2, backoff=(0, 0))(handler)
        async with Sandbox(app, replay=True) as box:
            return await box.run(f"{app.name}.main")

    return run


class Customer:
    def __init__(self, name):
        self.name = name


class Guarded:
    __slots__ = ("_name",)

    def __init__(self, name):
        self._name = name

    @property
    def name(self):
        return self._name


@attrs.define
class Job:
    name: str
    lock: object = attrs.Factory(threading.Lock)


class Row:
    pk = None

    def __init__(self, pk):
        self.pk, self.read_as = pk, uuid.uuid4()


class Gateway:
    def __init__(self):
        self.url, self.calls, self.connection = "https://pay.test", 0, None

    def use(self):
        self.calls += 1
        self.connection = threading.Lock()
        return self.nonce

    @functools.cached_property
    def nonce(self):
        return uuid.uuid4()


def mail(name):
    message = EmailMessage()
    message["To"], message["Message-ID"] = f"{name}@shop.test", f"<{uuid.uuid4()}@shop.test>"
    message.set_content("Hello")
    message.add_attachment(b"invoice", maintype="text", subtype="plain")
    message.as_string()
    return message


def family(name):
    parent = Customer(name)
    parent.children = {Customer(each) for each in range(200)}
    for child in parent.children:
        child.parent = parent
    return parent


VALUES = {
    "object": Customer,
    "nested": lambda name: Customer(Customer(name)),
    "cycle": family,
    "property": Guarded,
    "attrs": Job,
    "row": Row,
    "namespace": lambda name: types.SimpleNamespace(name=name),
    "deque": collections.deque,
    "range": lambda name: range(10**12 + ord(name[0])),
    "keys": lambda name: {name: 1}.keys(),
    "values": lambda name: {1: name}.values(),
    "url": lambda name: pydantic.HttpUrl(f"https://{name}.test"),
    "yarl": lambda name: yarl.URL(f"https://{name}.test"),
    "secret": pydantic.SecretStr,
    "address": lambda name: ipaddress.ip_address(ord(name[0])),
    "mail": mail,
}


@pytest.mark.parametrize("make", VALUES.values(), ids=VALUES)
def test_an_object_counts_by_its_value(make):
    one, same, other = make("ann"), make("ann"), make("bob")

    assert content_of(one) == content_of(same) != content_of(other)


async def test_the_state_of_a_process_does_not_count(stack, monkeypatch):
    async def tools(name):
        monkeypatch.setenv("WORKER", name)
        gateway, connection = Gateway(), sqlite3.connect(":memory:")
        stack.callback(connection.close)
        if name == "second":
            gateway.use()
        clients = (httpx2.AsyncClient(headers={"x": name}), aiohttp.ClientSession(headers={"x": name}))
        held = [gateway, connection, threading.Lock(), asyncio.Lock(), io.StringIO(name), logging.getLogger(name)]
        held += [os.environ, gateway.use, object(), *[await stack.enter_async_context(each) for each in clients]]
        return content_of(held)

    assert await tools("first") == await tools("second")


def test_an_installed_package_of_handlers_is_the_users_own():
    assert content_of(httpx2.Request("GET", "/"), "httpx2") != content_of(httpx2.Request("PUT", "/"), "httpx2")


async def test_a_retry_over_fewer_objects_gives_each_its_own_value(app, sandboxed):
    pending = ["ann", "bob"]

    def charge(customer):
        if customer.name == "bob" and current_context().attempt == 1:
            raise RetryableError
        pending.remove(customer.name)
        return f"receipt of {customer.name}"

    async def handler():
        return {name: await app.once("charge", charge, Customer(name)) for name in list(pending)}

    assert (await sandboxed(handler), pending) == ({"bob": "receipt of bob"}, [])


LATE = {"made": False}


@pytest.mark.parametrize("how", ["lazily", "in each pass"])
async def test_a_global_that_gets_its_object_late_is_known_by_its_name(app, sandboxed, monkeypatch, how):
    sent = []
    monkeypatch.setitem(globals(), "LATE", None)

    async def handler():
        await app.once("first", int)
        if LATE is None or how == "in each pass":
            globals()["LATE"] = {"made": uuid.uuid4()}
        await app.once("send", lambda client, order: sent.append(order), LATE, {"id": 7})
        await app.sleep(1)

    await sandboxed(handler)
    assert sent == [{"id": 7}]


class Order(pydantic.BaseModel):
    amount: int = pydantic.Field(gt=0)
    note: str = ""

    @pydantic.field_validator("note")
    @classmethod
    def refuse(cls, note):
        raise ValueError("no notes")


class Login(pydantic.BaseModel, hide_input_in_errors=True):
    pin: int


def not_found():
    url, headers = yarl.URL("https://shop.test/a"), {"Authorization": "Bearer SECRET"}
    raise aiohttp.ClientResponseError(aiohttp.RequestInfo(url, "GET", headers, url), (), status=404, headers=headers)


ERRORS = {
    "response": (not_found, lambda error: error.status),
    "validation": (lambda: Order(amount=0), lambda error: error.errors()),
    "validator": (lambda: Order(note="a"), lambda error: error.json()),
    "odd input": (lambda: Order(amount=object()), lambda error: error.errors(include_input=False)),
    "hidden input": (lambda: Login(pin="SECRET"), lambda error: error.errors(include_input=False)),
    "decoding": (b"a\xff".decode, lambda error: (error.start, error.reason)),
}


@pytest.mark.parametrize(("fail", "detail"), ERRORS.values(), ids=ERRORS)
async def test_a_replayed_error_is_caught_alike_and_says_the_same(app, sandboxed, fail, detail):
    caught = []

    async def handler():
        try:
            await app.once("fail", fail)
        except Exception as error:
            caught.append(error)
        await app.sleep(1)

    await sandboxed(handler)
    first, again = caught
    assert isinstance(again, type(first))
    assert (type(again).__name__, str(again), detail(again)) == (type(first).__name__, str(first), detail(first))
    assert b"SECRET" not in msgspec.json.encode(values.written(first))


@pytest.mark.parametrize(
    ("input", "said"),
    [
        (lambda word: {"token": f"SECRET-{word}"}, "another value at $.what.token than before"),
        (lambda word: [f"Bearer SECRET-{word}"], "another value at $.what[0] than before"),
        (lambda word: {"api_key": "SECRET", "day": word}, '"new" at $.what.day, where it had made it with "old"'),
        (lambda word: [{"password": "SECRET"}] * (word == "old"), "nothing at $.what[0], where it had made it with {"),
    ],
    ids=["name", "text", "neighbour", "within"],
)
async def test_a_divergence_names_the_path_and_shows_no_secret(app, sandboxed, booked, passes, input, said):
    async def handler():
        await app.traverse("book", what=input("new" if passes.enter() else "old"))
        await app.sleep(1)

    with pytest.raises(TraversalFailed, match="replay_diverged") as failure:
        await sandboxed(handler)
    assert said in failure.value.message
    assert "SECRET" not in failure.value.message
