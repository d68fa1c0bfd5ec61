"""Write the JSON by which a replay knows what a call asks for."""

import contextlib
import dataclasses
import dis
import functools
import inspect
import os
import sys
from collections import UserList, deque
from collections.abc import Iterator, KeysView, Mapping, MappingView
from datetime import date, time, timedelta, tzinfo
from email.message import Message
from types import FunctionType, MemberDescriptorType, SimpleNamespace
from typing import Any
from uuid import UUID

import msgspec
import orjson
from xxhash import xxh3_128_hexdigest

from atfgraph.wire import payload
from atfgraph.wire.writing import WHOLE

_SORTED = payload.AS_MSGSPEC | orjson.OPT_SORT_KEYS
_IMMUTABLE = (str, int, float, UUID, date, time, timedelta)
_DEPTH = 4  # Of objects within objects. It ends cycles, in the same place whichever way they are entered.
_EMPTY_BASES = ("builtins", "abc", "collections.abc", "typing")
_UNWRAPPERS = ("tolist", "to_dict")  # The text of an array or a table leaves things out.
_FRESH_HEADERS = ("date", "message-id", "content-type")  # The last holds a random boundary.


def content_of(value: Any, package: str = "") -> bytes:
    """Return bytes that are equal for equal values in any process. What has no value counts only as its type.

    The classes of `package` are the user's own, even if it is installed as a library is.
    Stored records are found by these bytes, so a change to them strands the steps that are in flight.
    """
    return _Writer(package, _DEPTH, {}).content(value)


@dataclasses.dataclass(slots=True)
class _Writer:
    package: str
    depth: int
    digests: dict[tuple[int, int], tuple[object, Any]]  # Each object is kept, so that no other gets its id.

    def content(self, value: Any) -> bytes:
        try:
            return orjson.dumps(value, self._opened_or_named, _SORTED)
        except TypeError:  # It has an integer past 64 bits or a key that is not a scalar, or it contains itself.
            pass
        try:
            return repr(self._spelled(value)).encode(errors="backslashreplace")
        except RecursionError:
            return type(value).__qualname__.encode()

    def _spelled(self, value: Any) -> Any:
        if value is None or type(value) in (str, int, float, bool):
            return value
        if isinstance(value, dict):
            return sorted(([self._spelled(key), self._spelled(each)] for key, each in value.items()), key=repr)
        if isinstance(value, list | tuple):
            return [self._spelled(each) for each in value]
        return self._spelled(self._opened_or_named(value))

    def _opened_or_named(self, value: Any) -> Any:
        try:
            return self._opened(value)
        except TypeError:
            pass
        place = (id(value), self.depth)
        if place not in self.digests:
            self.digests[place] = (value, self._digest(value))
        return [type(value).__qualname__, self.digests[place][1]]

    def _opened(self, value: Any) -> Any:
        """A set has another order in each process, and a field at its default may be new since the last pass."""
        kind = type(value)
        if kind is range or value is os.environ:  # One may be too long to list, and the other is the process's.
            raise TypeError
        if isinstance(value, set | frozenset):
            return sorted(value, key=self.content)
        if isinstance(value, tuple | deque):
            return list(value)
        if isinstance(value, Mapping):
            return dict(value)
        if hasattr(kind, "get_secret_value"):
            return [kind.__name__, value.get_secret_value()]
        if hasattr(kind, "model_dump_json"):
            return [kind.__name__, dict(self._model_fields(value))]
        if dataclasses.is_dataclass(kind) or isinstance(value, msgspec.Struct):
            is_struct = isinstance(value, msgspec.Struct)
            fields: Any = msgspec.structs.fields(value) if is_struct else dataclasses.fields(value)
            given = ((field, getattr(value, field.name, None)) for field in fields)
            return [kind.__name__, {field.name: each for field, each in given if not _is_default(each, field)}]
        if isinstance(value, type):
            return value.__qualname__
        return WHOLE.builtin(value)

    def _model_fields(self, model: Any) -> Iterator[tuple[str, Any]]:
        fields = type(model).model_fields
        for name, value in model:
            field = fields.get(name)
            # None that was given is not None that was left: in a partial update, it clears the field.
            is_cleared = value is None and name in model.model_fields_set
            if field and (field.exclude or (_is_default(value, field) and not is_cleared)):
                continue
            if field and name not in model.model_fields_set and isinstance(value, _IMMUTABLE):
                continue  # Its factory gives another each time, as with an id or the time.
            try:
                orjson.dumps(value, self._opened, _SORTED)
            except TypeError:  # Only its model knows how to write it.
                dump = model.model_dump(mode="json", include={name}, fallback=self._opened_or_named)
                value = [dump, self.content(value)]  # The dump masks any secret beside it.
            yield name, value

    def _digest(self, value: Any) -> str | None:
        """Of an object that is not data. A client, a connection, a lock or a file has none."""
        if self.depth:
            inner = _Writer(self.package, self.depth - 1, self.digests)
            with contextlib.suppress(Exception):  # Its own code is run, which may refuse.
                if (held := inner._value_in(value)) is not None:
                    return xxh3_128_hexdigest(inner.content(held))
        return None

    def _value_in(self, value: Any) -> Any:
        kind: Any = type(value)
        if isinstance(value, KeysView):
            return set(value)
        if isinstance(value, UserList | MappingView):
            return list(value)  # type: ignore[arg-type]
        if isinstance(value, Message):
            return [_mail_part(part) for part in value.walk()]
        if hasattr(kind, "pk") or hasattr(kind, "__mapper__"):  # A stored row is the same row when it has changed.
            key = value.pk if hasattr(kind, "pk") else value._sa_instance_state.identity
            return self._attributes(value, private=False) if key is None else key
        is_comparable = kind.__eq__ not in (object.__eq__, Mapping.__eq__)
        if kind is SimpleNamespace or _is_own(kind, self.package):
            return self._attributes(value, private=is_comparable and kind is not SimpleNamespace)
        return _text_or_items(value) if (is_comparable or isinstance(value, tzinfo)) and not callable(value) else None

    def _attributes(self, value: Any, *, private: bool) -> dict[str, str] | None:
        """Those with no value are left out, so that it is all one whether a connection has been made yet."""
        kind: type = type(value)
        slots, shown, passing = _layout(kind)
        found = {}
        for name, each in (
            {name: getattr(value, name, None) for name in slots} | getattr(value, "__dict__", {})
        ).items():
            if each is not None and name not in passing and (private or name in shown or not name.startswith("_")):
                content = self.content(each)
                if self.digests.get((id(each), self.depth), (each, content))[1] is not None:
                    found[name] = xxh3_128_hexdigest(content)
        return found or None


def _mail_part(part: Any) -> list[Any]:
    headers = [(name, str(text)) for name, text in part.items() if name.lower() not in _FRESH_HEADERS]
    return [headers, None if part.is_multipart() else part.get_payload()]


def _text_or_items(value: Any) -> Any:
    for name in _UNWRAPPERS:
        if hasattr(type(value), name):
            return getattr(value, name)()
    text = str(value)
    return None if any(address in text for address in (" at 0x", f"{id(value):x}", str(id(value)))) else text


@functools.lru_cache(maxsize=1024)
def _is_own(kind: type, package: str) -> bool:
    """Whether the user wrote all of the class. A library's part of it would hold that library's state."""
    bases = (each for each in kind.__mro__[1:] if each.__module__ not in _EMPTY_BASES)
    return not any(_is_library(each.__module__, package) for each in (kind, *bases))


def _is_library(module: str, package: str) -> bool:
    top = module.partition(".")[0]
    if top == __name__.partition(".")[0] or top in sys.stdlib_module_names:
        return True
    path = getattr(sys.modules.get(module), "__file__", None) or ""
    return top != package and ("site-packages" in path or "dist-packages" in path)


@functools.lru_cache(maxsize=1024)
def _layout(kind: type) -> tuple[list[str], set[str], set[str]]:
    """Return a class's slots, the private names behind its properties, and the names of its caches and counters."""
    slots, shown, passing = [], set(), set()
    for name, member in (pair for base in kind.__mro__ for pair in vars(base).items()):
        if isinstance(member, MemberDescriptorType) and not name.endswith("__"):
            slots.append(name)
        elif isinstance(member, property):
            shown.add(f"_{name}")
        elif isinstance(member, functools.cached_property):
            passing.add(name)
        elif isinstance(member, FunctionType):
            passing.update(_counted_by(inspect.unwrap(member)))
    return slots, shown, passing


def _counted_by(method: Any) -> Iterator[str]:
    """Find the `calls` of each `self.calls += 1`."""
    steps = list(dis.get_instructions(method)) if isinstance(method, FunctionType) else []
    for read, amount, change in zip(steps, steps[1:], steps[2:], strict=False):
        if read.opname == "LOAD_ATTR" and amount.argval == 1 and change.argrepr == "+=":
            yield read.argval


def _is_default(value: Any, field: Any) -> bool:
    factory = field.default_factory
    default = factory() if factory in (list, dict, set, tuple, frozenset) else field.default
    return type(value) is type(default) and (value == default) is True
