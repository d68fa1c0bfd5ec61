"""Read by mypy, and never run."""

from dataclasses import dataclass
from typing import Any, assert_type

from atfgraph import Agent, Client, sync, traverse
from atfgraph.testing import Sandbox

app = Agent("docs")


@dataclass
class Doc:
    text: str


@app.skill
async def extract(url: str) -> Doc:
    return Doc(url)


@app.skill(max_attempts=2)
def count(doc: Doc, *, words: bool = True) -> int:
    return len(doc.text)


async def calls(client: Client, blocking: sync.Client, box: Sandbox) -> None:
    doc = assert_type(await app.traverse(extract, url="a"), Doc)
    assert_type(await app.call(count, doc, words=False), int)
    assert_type(await traverse(extract, url="a"), Doc)
    assert_type(await app.traverse("docs.extract", anything=1), Any)
    assert_type(await app.call_with("docs.extract", {"url": "a"}, returns=Doc), Doc)
    assert_type(await app.call_with("docs.extract", returns=list[Doc]), list[Doc])
    assert_type(await app.call_with("docs.extract", returns=Doc | None), Any)
    assert_type(await app.call_with(extract, {"url": "a"}), Doc)
    assert_type(await app.once(extract, "a"), Doc)
    assert_type(await app.once(count, doc), int)
    assert_type(await app.once("name", count, doc), Any)
    assert_type(await app.wait_for("paid", returns=Doc), Doc)
    assert_type(await client.traverse("docs.extract", returns=Doc, priority=1), Doc)
    assert_type(await client.traverse(extract, {"url": "a"}), Doc)
    assert_type(await client.traverse("docs.extract"), Any)
    assert_type(await (await client.submit(extract)).result(returns=Doc), Doc)
    assert_type(blocking.traverse(count, {"doc": doc}), int)
    assert_type(blocking.submit("docs.extract").result(5, returns=Doc), Doc)
    assert_type(await box.run(extract, {"url": "a"}), Doc)

    await app.traverse(extract, url=1)  # type: ignore[call-overload]
    await app.traverse(extract, link="a")  # type: ignore[call-overload]
    await app.traverse(extract)  # type: ignore[call-overload]
    await app.once(count, "text")  # type: ignore[call-overload]
