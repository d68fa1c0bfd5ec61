"""Calls that name a handler or a type, and what can be a handler."""

import asyncio
import functools
import io
import re
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import pytest
from pydantic import BaseModel, SecretStr

from atfgraph import Agent, AtfgraphError, InvalidPayload, TraversalFailed, sync
from atfgraph.testing import Sandbox


class Doc(BaseModel):
    body: bytes
    key: SecretStr
    day: date | None = None


DOC = Doc(body=b"\xff\xd8", key="hunter2")


@pytest.fixture
def start(request, stack, client, serve, key_for):
    async def on_server(*agents):
        for agent in agents:
            if request.param == "worker's key":
                agent.api_key = (await key_for("worker", [agent.name])).key
            await serve(agent)
        return client

    return on_server if request.param != "sandbox" else lambda *a: stack.enter_async_context(Sandbox(*a, replay=True))


everywhere = pytest.mark.parametrize("start", ["server", "sandbox"], indirect=True)


@pytest.mark.parametrize("start", ["server", "worker's key", "sandbox"], indirect=True)
async def test_a_value_arrives_as_sent_by_every_way_there_is(app, label, start):
    other, made = Agent(f"{label}-docs"), []

    @other.skill(name="echo")
    def extract(doc: Doc) -> Doc:
        return doc

    def make(body: bytes) -> Doc:
        made.append(body)
        return Doc(body=body, key="hunter2")

    @app.traversal
    async def every_way(doc: Doc) -> list[Doc]:
        await app.memory.run.set("one", doc)
        await app.memory.run.append("many", doc)
        await app.memory.run.append("many", doc)
        arrived = [
            doc,
            await app.traverse(extract, doc=doc),
            await app.traverse(extract, doc),
            await app.call_with(f"{other.name}.echo", {"doc": doc}, returns=Doc),
            await app.traverse(extract, doc=(await app.join([(extract, {"doc": doc})])).results[0]),
            await (await app.submit(extract, {"doc": doc})).result(returns=Doc),
            await app.once(make, doc.body),
            await app.memory.run.get("one", returns=Doc),
            *await app.memory.run.get("many", returns=list[Doc]),
            await app.wait_for("go", returns=Doc),
        ]
        assert await app.memory.run.get("none", 5, returns=Doc) == 5
        return arrived

    handle = await (await start(app, other)).submit(every_way, {"doc": DOC})
    await handle.signal("go", DOC)
    arrived = await handle.result(20, returns=list[Doc])

    assert arrived == [DOC] * 11
    # A join gives plain values, so what is made of them has every field set.
    assert [n for n, each in enumerate(arrived) if each.model_fields_set != {"body", "key"}] == [4]
    assert made == [DOC.body]
    assert (await handle.result())[0] == {"body": "/9g=", "key": "**********", "day": None}


async def test_clients_and_local_calls_take_a_handler_or_a_type(app, serve, client, transport):
    @app.skill
    async def extract() -> Doc:
        return DOC

    def blocking():
        with sync.Client() as blocked:
            return [blocked.traverse(extract), blocked.submit(extract).result(returns=Doc)]

    await serve(app)
    async with Sandbox(app) as box:
        in_sandbox = await box.run(extract)

    assert [
        await client.traverse(extract),
        await client.traverse(f"{app.name}.extract", returns=Doc, session_id="s", if_busy="cancel"),
        await app.traverse(extract),
        await app.call_local(extract),
        in_sandbox,
        *await asyncio.to_thread(blocking),
    ] == [DOC] * 7


async def test_a_call_that_cannot_be_typed_is_refused_by_name(app, serve, client):
    ran = []

    @app.skill
    def count() -> int:
        ran.append(1)
        return "private"

    def twice(): ...
    def opens() -> io.StringIO:
        ran.append(1)

    app.skill(name="a")(app.skill(name="b")(twice))
    await serve(app)
    for call, words in [
        (client.traverse(opens), "opens is not a handler"),
        (client.traverse(twice), "twice is declared as"),
        (client.traverse(count, returns=io.StringIO), "a StringIO cannot be sent"),
        (app.once(opens), "a StringIO cannot be sent"),
        (app.traverse(count, 1), "by keyword"),
    ]:
        with pytest.raises(AtfgraphError, match=words):
            await call
    assert ran == []

    with pytest.raises(InvalidPayload, match=r"result of \w+\.count does not fit") as misfit:
        await client.traverse(count)
    assert (misfit.value.code, "private" in misfit.value.message) == ("wrong_type", False)


async def test_two_lambdas_with_no_name_never_get_each_others_value(app, serve, client):
    passes = []

    @app.traversal(max_attempts=2, retry_on=OSError, backoff=(0.01, 0.01))
    async def choose():
        passes.append(await (app.once(lambda: "second") if passes else app.once(lambda: "first")))
        if len(passes) == 1:
            raise OSError
        return passes

    await serve(app)

    assert await client.traverse(choose) == ["first", "second"]


async def scale(n: int, factor: int, **rest) -> int:
    """Multiply."""
    return n * factor


@dataclass
class Scaler:
    """Multiply."""

    factor: int

    async def __call__(self, n: int) -> int:
        return n * self.factor

    def scale(self, n: int) -> int:
        """Multiply."""
        return n * self.factor


@everywhere
@pytest.mark.parametrize(
    "handler",
    [functools.partial(scale, factor=2), Scaler(2), Scaler(2).scale, functools.partial(Scaler.scale, Scaler(2))],
    ids=["partial", "object", "method", "partial of a method"],
)
async def test_any_callable_can_be_a_handler(app, start, handler):
    app.skill(handler)
    (definition,) = app.definitions()
    runs = await start(app)

    assert (definition.description, list(definition.input_schema["properties"])) == ("Multiply.", ["n"])
    assert await (await runs.submit(f"{app.name}.{definition.name}", {"n": "21"})).result(20) == 42
    with pytest.raises(TraversalFailed, match="factor"):
        await (await runs.submit(f"{app.name}.{definition.name}", {"n": 1, "factor": 9})).result(20)


class OwnInit(BaseModel):
    image: bytes

    def __init__(self, **given):
        super().__init__(**given)


def takes_file(files: list[io.StringIO]): ...
def takes_function(then: Callable[[], None]): ...
def takes_either(body: str | bytes): ...
def takes_own_init(scan: OwnInit): ...
def takes_unknown(thing: "Missing"): ...  # noqa: F821
def generates():
    yield


@pytest.mark.parametrize(
    ("handler", "words"),
    [
        (takes_file, "takes_file cannot be given files: a StringIO"),
        (takes_function, "takes_function cannot be given then"),
        (takes_either, "takes_either cannot be given body"),
        (takes_own_init, "__init__ of OwnInit"),
        (takes_unknown, "takes_unknown cannot be read"),
        (generates, "generates is a generator"),
        (Scaler.scale, "scale is a method of Scaler with no instance"),
    ],
)
def test_what_cannot_work_is_named_at_start_up(app, handler, words):
    with pytest.raises(AtfgraphError, match=words) as refusal:
        app.skill(handler) and app.definitions()

    assert refusal.value.code == "bad_handler"


async def test_a_parameter_that_nothing_could_be_sent_for_may_keep_its_default(app):
    @app.skill
    def read(file: io.StringIO = io.StringIO("text")):  # noqa: B008
        return file.getvalue()

    assert await app.call_local("read") == "text"


def test_mypy_checks_typed_calls(tmp_path_factory):
    """Each line that must be refused has an ignore, and under --strict an ignore that is not needed is an error."""
    program = Path(__file__).with_name("typed_program.py")
    command = ["--strict", "--config-file=", "--follow-imports=silent", "--cache-dir", tmp_path_factory.mktemp("mypy")]
    checked = subprocess.run(
        [sys.executable, "-m", "mypy", *command, program], capture_output=True, text=True, cwd=program.parents[2]
    )

    assert re.match("Success", checked.stdout), checked.stdout + checked.stderr
