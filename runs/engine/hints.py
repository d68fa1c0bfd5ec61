"""Tell other processes what a commit changed. A lost hint costs a short delay, never a result."""

import asyncio
import contextlib
from typing import TYPE_CHECKING

import msgspec
import psycopg

from atfgraph.errors import APIError
from runs.engine.pipeline import connect

if TYPE_CHECKING:
    from runs.engine.service import Service

_HINT_BYTES = 7000  # NOTIFY takes 8,000.


class News(msgspec.Struct):
    steps: list[str] = []  # Have changed, or are the roots of those that have.
    lanes: set[str] = set()  # Have gained steps that can be claimed.
    lanes_elsewhere: set[str] = set()  # The same, but this server knew it before the commit.
    workers: set[str] = set()  # Have lost a lease.
    slots: set[str] = set()  # Groups under a concurrency limit that may have room, or a new step that needs some.

    @classmethod
    def of_ready(cls, lanes_and_slots: list[tuple[str, str | None]]) -> "News":
        news = cls()
        for lane, slot in lanes_and_slots:
            news.ready(lane, slot)
        return news

    def ready(self, lane: str, slot: str | None) -> None:
        """Nothing holds a step any longer, but perhaps its concurrency limit."""
        if slot:
            self.slots.add(slot)
        else:
            self.lanes.add(lane)


class Hints:
    """A hint is its sender and then words, each with a first letter that says whether it is a step, lane or worker."""

    def __init__(self, service: "Service") -> None:
        self._service = service
        self._words: set[str] = set()
        self._is_sending = False

    def publish(self, news: News) -> None:
        self._words.update(
            (f"s{each}" for each in news.steps),
            (f"l{each}" for each in news.lanes | news.lanes_elsewhere),
            (f"w{each}" for each in news.workers),
        )
        if self._words and not self._is_sending:
            self._is_sending = True
            self._service.spawn(self._send())

    async def _send(self) -> None:
        while self._words:
            words, self._words = self._words, set()
            hints: list[list[str]] = []
            size = _HINT_BYTES
            for word in words:
                if size >= _HINT_BYTES:
                    hints.append([self._service.id])
                    size = 0
                hints[-1].append(word)
                size += len(word.encode()) + 1
            with contextlib.suppress(APIError):
                await self._service.reader.run("notify", hints=[" ".join(hint) for hint in hints])
        self._is_sending = False

    async def listen(self) -> None:
        while True:
            with contextlib.suppress(psycopg.Error):
                async with await connect() as connection:
                    await connection.execute("LISTEN atfgraph")
                    self._service.watch.recheck()
                    async for notice in connection.notifies():
                        self._hear(*notice.payload.split(" "))
            await asyncio.sleep(0.5)

    def _hear(self, sender: str, *words: str) -> None:
        if sender != self._service.id:
            steps, lanes, workers = ([word[1:] for word in words if word.startswith(kind)] for kind in "slw")
            self._service.watch.recheck(steps)
            self._service.react(News(steps, set(lanes), set(), set(workers)))
