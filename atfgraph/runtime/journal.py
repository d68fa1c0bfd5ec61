"""Give a replayed handler what it got before, in the order in which it got it."""

import asyncio
import functools
import itertools
from collections import deque
from collections.abc import Callable, Collection
from hashlib import blake2b

import msgspec

from atfgraph.context import skippable_stretch
from atfgraph.runtime.additions import Additions
from atfgraph.wire.workers import Record

# A handler that is given an outcome needs a few turns of the loop to act on it, as through `asyncio.wait`.
_SETTLING_TURNS = 10
# How long the next outcome may go unasked for, before the handler is taken to have skipped that call.
_PATIENCE_SECONDS = 2.0
_KEYS_A_RECORD = 10_000
PROGRESS_MARK = "progress:"
GIVEN_UP_MARK = "given up:"
SKIPPABLE = "~"  # Begins the key of a call that a replay need not make.


class Journal:
    """Outcomes that raced are noted in groups: those that arrived in one turn of the loop form one group."""

    def __init__(self, save_order: Callable[[list[list[str]]], None]) -> None:
        self.records: dict[str, msgspec.Raw] = {}
        self.given_up: set[str] = set()
        self.model_calls: list[Record] = []
        self.progress_counts: dict[str, int] = {}
        self._parked_counts: dict[str, int] = {}
        self._save_order = save_order
        self._counts: dict[str, int] = {}
        self._outstanding = 0
        self._racing = False
        self._unsaved: list[list[str]] = []
        self._group_is_open = False
        self._order: deque[list[str]] = deque()
        self._ordered: set[str] = set()
        self._gates: dict[str, asyncio.Future[None]] = {}
        self._timer: asyncio.Handle | None = None
        self._is_settling = False

    @functools.cached_property
    def additions(self) -> Additions:
        return Additions()

    def load(self, records: list[Record]) -> None:
        for record in records:
            if record.kind == "order":
                groups = msgspec.json.decode(record.value, type=list[list[str]])
                self._order += groups
                self._ordered.update(itertools.chain.from_iterable(groups))
            elif record.key.startswith(PROGRESS_MARK):
                self._parked_counts = msgspec.json.decode(record.value)
            elif record.key.startswith(GIVEN_UP_MARK):
                self.given_up.add(record.key.removeprefix(GIVEN_UP_MARK))
            else:
                self.records[record.key] = record.value
                if record.kind == "once":
                    self.additions.load(record)
                elif record.kind in ("model", "held_model") and not record.key.startswith(SKIPPABLE):
                    self.model_calls.append(record)

    def key(self, *parts: bytes, peek: bool = False) -> str:
        """Name a call by what it asks and how often that was asked before, not by when it started."""
        stretch = skippable_stretch()
        digest = blake2b(b"\0".join((stretch.encode(), *parts)), digest_size=12).hexdigest()
        count = self._counts.get(digest, 0) + 1
        if not peek:
            self._counts[digest] = count
        return f"{SKIPPABLE}{digest}.{count}" if stretch else f"{digest}.{count}"

    def has(self, key: str) -> bool:
        return key in self.records or key in self.additions.names

    def is_new_progress(self, shape: str) -> bool:
        """An event's key covers equal data. This covers data that holds the time, up to where the step last parked."""
        if skippable_stretch():
            return True
        shape = blake2b(shape.encode(errors="replace"), digest_size=6).hexdigest()
        count = self.progress_counts[shape] = self.progress_counts.get(shape, 0) + 1
        return count > self._parked_counts.get(shape, 0)

    def ask(self) -> None:
        self._outstanding += 1
        self._racing |= self._outstanding > 1  # For good: a branch that is between two calls still races.

    def withdraw(self) -> None:
        self._outstanding -= 1

    def turn(self, key: str) -> asyncio.Future[None] | None:
        """The outcome of `key` has come. Return what to await if the handler must not have it yet."""
        # What comes before the first race was not noted the first time either.
        self._racing |= key in self._ordered
        # While an outcome that was just let through is being acted on, a new one must not overtake it.
        if (self._order or self._is_settling) and self._racing and not key.startswith(SKIPPABLE):
            gate = self._gates.get(key)
            if gate is None or gate.done():
                gate = self._gates[key] = asyncio.get_running_loop().create_future()
            shielded = asyncio.shield(gate)  # First, or the last of a group to arrive would go on before the others.
            self._advance()
            return shielded
        self._note(key)
        return None

    def skip(self, keys: Collection[str]) -> None:
        """This replay will not ask for these, so nothing need wait behind them."""
        if self._order and not self._ordered.isdisjoint(keys):
            groups = ([key for key in group if key not in keys] for group in self._order)
            self._order = deque(filter(None, groups))
            self._advance()

    def before_write(self) -> None:
        """An order matters only once a write may have depended on it, so it is saved in the frame of that write."""
        if self._unsaved:
            asyncio.get_running_loop().call_soon(self.save)

    def close(self) -> None:
        self._save_order = lambda _: None  # It refers to the execution, which would then wait for the collector.
        if self._timer:
            self._timer.cancel()
        for gate in self._gates.values():
            gate.cancel()

    def _note(self, key: str) -> None:
        if not self._racing or key in self._ordered or key.startswith(SKIPPABLE):
            return
        if not (self._group_is_open and self._unsaved) or len(self._unsaved[-1]) >= _KEYS_A_RECORD:
            self._unsaved.append([])
            self._group_is_open = True
            asyncio.get_running_loop().call_soon(setattr, self, "_group_is_open", False)
        self._unsaved[-1].append(key)

    def save(self) -> None:
        batch: list[list[str]] = []
        size = 0
        for group in self._unsaved:
            if size >= _KEYS_A_RECORD:
                self._save_order(batch)
                batch, size = [], 0
            batch.append(group)
            size += len(group)
        self._unsaved = []
        if batch:
            self._save_order(batch)

    def _advance(self, skip: bool = False) -> None:
        if self._is_settling:
            return
        if self._timer:
            self._timer.cancel()
        while skip and self._order and not any(key in self._gates for key in self._order[0]):
            self._order.popleft()
        if not self._order:
            if new := list(self._gates):  # They follow all that was recorded.
                for key in new:
                    self._note(key)
                    self._open(key)
                self._settle(_SETTLING_TURNS)
        elif skip or all(key in self._gates for key in reversed(self._order[0])):
            for key in self._order.popleft():
                self._open(key)
            self._settle(_SETTLING_TURNS)
        elif self._gates:
            self._timer = asyncio.get_running_loop().call_later(_PATIENCE_SECONDS, self._advance, True)

    def _open(self, key: str) -> None:
        gate = self._gates.pop(key, None)
        if gate and not gate.done():
            gate.set_result(None)

    def _settle(self, turns: int) -> None:
        self._is_settling = turns > 0
        if turns:
            self._timer = asyncio.get_running_loop().call_soon(self._settle, turns - 1)
        else:
            self._advance()
