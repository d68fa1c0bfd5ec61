"""Find the data that a function is given or closes over, by which a replay knows a call of `once`."""

import dis
import functools
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

from xxhash import xxh3_128_hexdigest

from atfgraph.replay.content import content_of

SCALARS = (str, bytes, int, float, bool, type(None))
_EMPTY = object()


@dataclass(slots=True)
class _Pinned:
    value: object  # Kept, so that no other object gets its id.
    digest: str
    holders: int = 0


class Closures:
    """The state of the process is not content, as the next process has another: an object of a module, or of the
    function around the `handler`, is known by its name. Nor is what bodies change, as a replay does not run them:
    such an object is *pinned* to the digest that it had before.
    """

    def __init__(self, handler: Any) -> None:
        handler = inspect.unwrap(handler)
        self._package: str = (getattr(handler, "__module__", None) or "").partition(".")[0]
        self._owner = getattr(handler, "__self__", None)
        self._modules: dict[str, ModuleType] = {}
        self._outer_cells: dict[int, tuple[str, CellType]] = {}
        self._pinned: dict[int, _Pinned] = {}
        self._learn_outer(handler)

    def _learn_outer(self, function: Any) -> None:
        self._learn_module(getattr(function, "__module__", None))
        for name, cell in _cells(function):
            if id(cell) not in self._outer_cells:
                self._outer_cells[id(cell)] = (name, cell)
                self._learn_outer(_held_by(cell))

    def _learn_module(self, name: str | None) -> None:
        if name and (module := sys.modules.get(name)):
            self._modules.setdefault(name, module)

    def _name_of(self, value: Any) -> str | None:
        """It is looked up each time, as a variable may get its object late, or get another."""
        for module in self._modules.values():
            for name, each in vars(module).copy().items():  # Another thread may add to it.
                if each is value:
                    return name
        for name, cell in self._outer_cells.values():
            if _held_by(cell) is value:
                return name
        return "self" if value is self._owner else None

    def variables(self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """Return each value under a name that says, to a person, where it is."""
        found: dict[str, Any] = {}
        for name, value in self._within(functools.partial(function, *args, **kwargs), []):
            while name in found:
                name += "'"
            found[name] = value
        return found

    def _within(self, function: Any, seen: list[Any]) -> Iterator[tuple[str, Any]]:
        if any(function is each for each in seen) or self._name_of(function):
            return
        seen.append(function)
        for name, value in self._directly_within(function):
            if isinstance(value, FunctionType | functools.partial) or inspect.ismethod(value) or name == "":
                yield from self._within(value, seen)
            elif not isinstance(value, ModuleType):
                yield name, value

    def _directly_within(self, function: Any) -> Iterator[tuple[str, Any]]:
        """What is called in turn has no name."""
        if isinstance(function, functools.partial):
            yield from ((f"argument {place}", each) for place, each in enumerate(function.args, 1))
            yield from sorted(function.keywords.items())
            yield "", function.func
        elif (owner := getattr(function, "__self__", None)) is not None:
            self._learn_module(type(owner).__module__)
            yield "self", owner
        elif wrapped := getattr(function, "__wrapped__", None):  # What a decorator keeps is its own affair.
            yield "", wrapped
        elif isinstance(function, FunctionType):
            code = function.__code__
            names = code.co_varnames[: code.co_argcount]
            defaults = dict(zip(reversed(names), reversed(function.__defaults__ or ()), strict=False))
            yield from sorted((defaults | (function.__kwdefaults__ or {})).items())
            for name, cell in _cells(function):
                if id(cell) not in self._outer_cells and name not in _rebound(code) and _held_by(cell) is not _EMPTY:
                    yield name, _held_by(cell)
        elif not isinstance(function, type):
            self._learn_module(type(function).__module__)
            yield "self", function

    def digest(self, value: Any) -> str:
        if not isinstance(value, SCALARS):
            if pinned := self._pinned.get(id(value)):
                return pinned.digest
            if name := self._name_of(value):
                return xxh3_128_hexdigest(name.encode())
        return xxh3_128_hexdigest(content_of(value, self._package))

    def pin(self, value: Any, digest: str) -> bool:
        """Returns whether it is something that could change."""
        if isinstance(value, SCALARS) or self._name_of(value):
            return False
        self._pinned.setdefault(id(value), _Pinned(value, digest)).holders += 1
        return True

    def unpin_if_unchanged(self, value: Any) -> bool:
        pinned = self._pinned[id(value)]
        if xxh3_128_hexdigest(content_of(value, self._package)) != pinned.digest:
            return False
        pinned.holders -= 1
        if not pinned.holders:
            del self._pinned[id(value)]
        return True


def _cells(function: Any) -> Iterator[tuple[str, CellType]]:
    if isinstance(function, FunctionType):
        yield from zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)


def _held_by(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # Its variable has no value yet.
        return _EMPTY


@functools.lru_cache(maxsize=1024)
def _rebound(code: CodeType) -> frozenset[str]:
    """Return the names that the code assigns to through `nonlocal`."""
    return frozenset(each.argval for each in dis.get_instructions(code) if each.opname == "STORE_DEREF")
