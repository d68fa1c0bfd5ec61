"""Write down what a handler issues and what it is given, and save that when something may come to depend on it."""

import os
from collections import OrderedDict
from collections.abc import Callable

from atfgraph.replay.entries import Armed, Delivered, Entry, Fired, Observed, Segment, Site, Strict, Ticks
from atfgraph.wire.payload import to_json

TICKER_FIRINGS = 64  # A site that fires more often than this between two calls of its branch is a ticker.
_MOST_UNSAVED = 2000
_SEGMENT_BYTES = 256 << 10
_PIECE_CHARACTERS = 32 << 10
_MOST_REMEMBERED = 32 << 20  # Characters of what was read, kept to compare the next reads with.


class Tape:
    """Entries are *urgent* once a replay could go another way without them. Until then, saving them can wait."""

    def __init__(self, store: Callable[[str, bytes], None]) -> None:
        self.is_strict = self.is_urgent = self.has_saved_values = False
        self._store = store
        self._after: str | None = None
        self._unsaved: list[Entry] = []
        self._armed: dict[tuple[Site, int], float] = {}
        self._last_observed: OrderedDict[str, str] = OrderedDict()  # By content.
        self._remembered = 0

    def resume(self, last_segment: str | None, *, is_strict: bool) -> None:
        self._after, self.is_strict = last_segment, is_strict

    def close(self) -> None:
        self._store = _discard
        self._unsaved, self._last_observed = [], OrderedDict()

    def add(self, entry: Entry, *, is_urgent: bool = False) -> None:
        self._unsaved.append(entry)
        self.is_urgent |= is_urgent or self.is_strict

    def turn_strict(self) -> None:
        if not self.is_strict:
            self.is_strict = True
            self.add(Strict())

    def add_delivery(self, ids: list[str], *, is_urgent: bool) -> None:
        if self._unsaved and type(last := self._unsaved[-1]) is Delivered and last.ids == ids:
            last.times += 1
            self.is_urgent |= is_urgent
        else:
            self.add(Delivered(ids), is_urgent=is_urgent)

    def retract_delivery(self, call_id: str) -> bool:
        """Take back the last delivery, which a cancellation has overtaken. Returns False if it has been saved."""
        for entry in reversed(self._unsaved):
            if type(entry) is Delivered:
                if call_id not in entry.ids:
                    break
                if entry.times > 1:
                    entry.times -= 1
                else:
                    entry.ids.remove(call_id)
                return True
        return False

    def add_observation(self, content: str, occurrence: int, text: str) -> None:
        last = self._last_observed.pop(content, "")
        kept, self._last_observed[content] = common_length(last, text), text
        self._remembered += len(text) - len(last)
        while self._remembered > _MOST_REMEMBERED and len(self._last_observed) > 1:
            self._remembered -= len(self._last_observed.popitem(last=False)[1])
        for start in range(kept, max(len(text), kept + 1), _PIECE_CHARACTERS):
            self.add(Observed(content, occurrence, start, text[start : start + _PIECE_CHARACTERS]), is_urgent=True)

    def add_timer(self, site: Site, number: int, deadline: float, *, follows_ended: bool) -> None:
        """A timer's entry also speaks for the earlier ones of its site, so one that has ended needs none."""
        if follows_ended:
            self._armed.pop((site, number - 1), None)
        self._armed[site, number] = deadline
        self.is_urgent = True

    def add_firing(self, site: Site, number: int, live_tasks: int | None) -> None:
        ticks, last = Ticks(site, number, number), self._unsaved[-1] if self._unsaved else None
        if number < TICKER_FIRINGS:
            self.add(Fired([ticks], live_tasks), is_urgent=True)
        elif type(last) is not Fired or last.timers[0].first < TICKER_FIRINGS:
            self.add(Fired([ticks]), is_urgent=True)
        elif (same := next((each for each in last.timers if each.site == site), None)) is None:
            last.timers.append(ticks)
        elif same.last + 1 == number:
            same.last = number
        else:  # Those between were cancelled.
            self.add(Fired([ticks]), is_urgent=True)

    def save_if_urgent(self) -> None:
        if self.is_urgent:
            self.save()

    def save_if_long(self) -> None:
        if len(self._unsaved) > _MOST_UNSAVED:
            self.save()

    def save(self) -> None:
        entries, self._unsaved, self.is_urgent = self._unsaved, [], False
        if self._armed:
            entries[:0] = [Armed(site, number, deadline) for (site, number), deadline in self._armed.items()]
            self._armed = {}
        if entries:
            self.has_saved_values = bool(self._last_observed)
            self._save(entries)

    def _save(self, entries: list[Entry]) -> None:
        segment = Segment(os.urandom(6).hex(), self._after, entries)
        if len(text := to_json(segment)) > _SEGMENT_BYTES and len(entries) > 1:
            size = max(1, len(entries) * _SEGMENT_BYTES // (2 * len(text)))
            for start in range(0, len(entries), size):
                self._save(entries[start : start + size])
        else:
            self._after = segment.name
            self._store(segment.name, text)


def _discard(*_: object) -> None:
    pass


def common_length(one: str, other: str) -> int:
    """By halving, as comparing slices is a hundred times as fast as comparing characters."""
    low, high = 0, min(len(one), len(other))
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if one[low:middle] == other[low:middle] else (low, middle - 1)
    return low
