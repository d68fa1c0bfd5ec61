"""Tell which of the `append` and `incr` calls that a step made before a retry are still in their item."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable
from hashlib import blake2b

import msgspec

from atfgraph.wire.memory import Remembered
from atfgraph.wire.workers import Record


class Additions:
    """A retry passes over an addition that has a record, unless a `set` or `delete` has since wiped it out."""

    def __init__(self, records: Iterable[Record]) -> None:
        self._ahead: defaultdict[str, set[str]] = defaultdict(set)  # By item: recorded, and not yet come to again.
        self._undone: set[str] = set()
        self._overwrites: dict[str, asyncio.Future[Remembered]] = {}
        for record in records:
            if record.kind == "undone":
                self._undone.update(msgspec.json.decode(record.value, type=list[str]))
            elif record.item:
                self._ahead[record.item].add(record.key)

    @staticmethod
    def tag(place: str) -> str:
        return blake2b(place.encode(errors="replace"), digest_size=8).hexdigest()

    def overwrite_under_way(self, item: str) -> asyncio.Future[Remembered] | None:
        overwrite = self._overwrites.get(item)
        return overwrite if overwrite and not overwrite.done() else None

    def key(self, name: str, item: str) -> str:
        """Return the key of an addition's record. One that was undone gets a new key, and so is applied again."""
        times = 0
        while (key := f"{name}.{times}@{item}") in self._undone:
            times += 1
        self._ahead[item].discard(key)
        return key

    def ahead(self, item: str) -> list[str]:
        return [key for key in self._ahead.get(item, ()) if key not in self._undone]

    def undo_with(self, overwrite: asyncio.Future[Remembered], item: str, keys: list[str]) -> None:
        def answered(_: object) -> None:
            if not (overwrite.cancelled() or overwrite.exception() or overwrite.result().problem):
                self._undone.update(keys)

        self._overwrites[item] = overwrite
        overwrite.add_done_callback(answered)
