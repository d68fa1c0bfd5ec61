"""Read back what the earlier passes of a handler wrote to its tape."""

from collections import Counter, deque
from collections.abc import Iterable

import msgspec

from atfgraph.replay.entries import (
    Armed,
    Called,
    Cancelled,
    Delivered,
    Dropped,
    Entry,
    Fired,
    Interrupted,
    Observed,
    Segment,
    Site,
    Spawned,
    Strict,
)
from atfgraph.replay.keys import calls_for_retry

Ordered = Called | Delivered | Cancelled | Fired | Interrupted

_decode = msgspec.json.Decoder(Segment).decode


class History:
    """`segments` are those of this generation, and `earlier` those from before a retry, each in the order of saving."""

    def __init__(self, segments: Iterable[bytes | msgspec.Raw], earlier: Iterable[bytes | msgspec.Raw] = ()) -> None:
        self.last_segment: str | None = None
        self.is_strict = False
        self.has_timers = True  # False if the order was recorded without them.
        self.order: deque[Ordered] = deque()
        self.calls: dict[str, Called] = {}
        self.deliveries: Counter[str] = Counter()
        self.cancelled: set[str] = set()
        self.spawned: dict[int, Spawned] = {}
        self.armed: dict[Site, int] = {}  # The highest number of each.
        self.deadlines: dict[tuple[Site, int], float] = {}
        self.earlier_calls = calls_for_retry(entry for each in earlier for entry in _decode(each).entries)
        self._observations: dict[str, _Observations] = {}
        following = {segment.after: segment for segment in map(_decode, segments)}
        while segment := following.get(self.last_segment):
            self.last_segment = segment.name
            self.extend(segment.entries)

    def extend(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            match entry:
                case Called():
                    self.calls[entry.id] = entry
                    self.order.append(entry)
                case Delivered():
                    for call_id in entry.ids:
                        self.deliveries[call_id] += entry.times
                    self.order.append(entry)
                case Cancelled():
                    self.cancelled.add(entry.id)
                    self.order.append(entry)
                case Fired() | Interrupted():
                    self.order.append(entry)
                case Observed():
                    self._observations.setdefault(entry.content, _Observations()).add(entry)
                case Spawned():
                    self.spawned[entry.branch] = entry
                case Armed():
                    self.armed[entry.site] = max(entry.number, self.armed.get(entry.site, 0))
                    self.deadlines.setdefault((entry.site, entry.number), entry.deadline)
                case Dropped():
                    self._drop(set(entry.ids))
                case Strict():
                    self.is_strict = True

    def observed(self, call: Called) -> str | None:
        observations = self._observations.get(call.content)
        return observations.read(call.occurrence) if observations else None

    def _drop(self, ids: set[str]) -> None:
        for call_id in ids & self.calls.keys():
            call = self.calls.pop(call_id)
            del self.deliveries[call_id]
            if observations := self._observations.get(call.content):
                observations.ends.pop(call.occurrence, None)
        self.cancelled -= ids
        for entry in self.order:
            if type(entry) is Delivered:
                entry.ids = [each for each in entry.ids if each not in ids]
        self.order = deque(each for each in self.order if getattr(each, "id", None) not in ids)


class _Observations:
    """What the calls of one content saw. Each is put together when it is read, as all at once could fill the memory."""

    def __init__(self) -> None:
        self.ends: dict[int, int] = {}  # For each occurrence, how many of the entries make up its text.
        self._entries: list[Observed] = []
        self._applied, self._text = 0, ""

    def add(self, entry: Observed) -> None:
        self._entries.append(entry)
        self.ends[entry.occurrence] = len(self._entries)

    def read(self, occurrence: int) -> str | None:
        if (end := self.ends.get(occurrence)) is None:
            return None
        for entry in self._entries[self._applied if self._applied <= end else 0 : end]:
            self._text = self._text[: entry.kept] + entry.added
        self._applied = end
        return self._text
