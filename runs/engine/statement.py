r"""Load a named SQL file, and encode its parameters.

A statement that has the parameter `n` is batched: each of its arrays is a column with a value for every job, and
each row that it returns begins with its job's `n`. `\ir FILE` includes another file, as it does in psql.
"""

import re
import struct
from collections import namedtuple
from collections.abc import Callable, Sequence
from functools import cache
from operator import attrgetter
from pathlib import Path
from typing import Any

import msgspec

_FOLDER = Path(__file__).with_name("sql")
_PARAMETER = re.compile(r"%\((\w+)\)s::(\w+(?:\[\])?)")

_json = msgspec.json.Encoder().encode
_length = struct.Struct("!i").pack
_array_header = struct.Struct("!iiiii").pack
_NULL = _length(-1)


def _literal_array(values: Sequence[Any]) -> bytes:
    """For numbers, booleans and ids, a JSON array is an array literal but for its brackets, and far quicker to make."""
    return b"{%b}" % _json(values)[1:-1]


def _bytea_array(values: Sequence[Any], oid: int = 17) -> bytes:
    parts = [_array_header(1, 1, oid, len(values), 1)]
    for value in values:
        if value is None:
            parts.append(_NULL)
        else:
            parts += _length(len(value)), value
    return b"".join(parts)


def _text_array(values: Sequence[str | None]) -> bytes:
    encoded = {value: _NULL if value is None else _length(len(text := value.encode())) + text for value in set(values)}
    return _array_header(1, 1, 25, len(values), 1) + b"".join(map(encoded.__getitem__, values))


def _scalar(value: Any) -> bytes | None:
    return None if value is None else str(value).encode()


_BINARY: dict[str, Callable[[Any], bytes]] = {"bytea[]": _bytea_array, "text[]": _text_array, "bytea": bytes}


def read_sql(path: Path) -> str:
    return re.sub(r"^ *\\ir (\S+)$", lambda line: read_sql(_FOLDER / line[1]), path.read_text(), flags=re.MULTILINE)


class Statement:
    def __init__(self, name: str) -> None:
        text = read_sql(_FOLDER / f"{name}.sql")
        types = dict(_PARAMETER.findall(text))
        self.name = name.encode()
        self.names = sorted(types, key=lambda each: (each != "n", not types[each].endswith("[]")))
        self.text = _PARAMETER.sub(lambda found: f"${self.names.index(found[1]) + 1}::{found[2]}", text).encode()
        self.is_batched = "n" in types
        self.formats = [int(types[each] in _BINARY) for each in self.names]
        self._encoders = [
            _BINARY.get(types[each], _literal_array if types[each].endswith("[]") else _scalar) for each in self.names
        ]
        self._make_row: Callable[[Sequence[Any]], Any] | None = None
        if self.is_batched:
            # With one name only, `attrgetter` would not give a tuple.
            self._columns = attrgetter("statement", *(each for each in self.names[1:] if types[each].endswith("[]")))
            self._constants = [each for each in self.names if not types[each].endswith("[]")]

    def __repr__(self) -> str:
        return f"{self.name.decode()}.sql"

    def encode(self, values: Sequence[Any]) -> list[bytes | None]:
        """Encode values that are in the order of `names`."""
        return [encode(value) for encode, value in zip(self._encoders, values, strict=True)]

    def encode_batch(self, jobs: Sequence[Any]) -> list[bytes | None]:
        """Take each array from the jobs' attributes of its name, and each other parameter from the first job's."""
        _, *columns = zip(*map(self._columns, jobs), strict=True)
        return self.encode([list(range(len(jobs))), *columns, *(getattr(jobs[0], each) for each in self._constants)])

    def row_maker(self, field_names: Callable[[], list[str]]) -> Callable[[Sequence[Any]], Any]:
        if self._make_row is None:
            self._make_row = namedtuple("Row", field_names(), rename=True)._make  # type: ignore[attr-defined]
        return self._make_row


sql = cache(Statement)
