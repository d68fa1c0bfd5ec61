"""What a payload says about its values that JSON cannot: which are secret, and which fields were never set.

    {"password": {"$atfgraph.secret": "hunter2"}, "pin": {"$atfgraph.secret_json": "1234"}}
    {"city": "Perth", "phone": null, "$atfgraph.unset": ["phone"]}

Each mark holds only text, so it is found and removed without parsing the payload.
"""

import re
from typing import Any

import msgspec

MASK = "**********"
RETYPE = f"{MASK} stands for a secret, which is never shown. Type the secret in its place."
SECRET, SECRET_JSON, UNSET = "$atfgraph.secret", "$atfgraph.secret_json", "$atfgraph.unset"

_START, _DOLLAR, _PIECE_BYTES = b'"$atfgraph.', ord("$"), 32 << 10
_MASK_JSON = msgspec.json.encode(MASK)
_TEXT = rb'"(?:[^"\\]++|\\.?)*+'
_SECRET = re.compile(rb'\{\s*+"\$atfgraph\.secret(?:_json)?"\s*+:\s*+%b(?:"\s*+\}|\Z)' % _TEXT)
_UNSET = re.compile(rb',"\$atfgraph\.unset":\[(?:%b",?)*+\]' % _TEXT)


class Hidden(str):
    """A secret that arrived where no hint asked for one. It is still a secret wherever it is sent next."""

    __slots__ = ()


def is_marked(payload: msgspec.Raw | bytes) -> bool:
    """Every payload passes through here. One byte is found many times as fast as several, and in small copies."""
    if len(payload) <= _PIECE_BYTES:
        text = bytes(payload)
        return _DOLLAR in text and _START in text
    view = memoryview(payload)
    pieces = (bytes(view[at : at + _PIECE_BYTES + len(_START)]) for at in range(0, len(view), _PIECE_BYTES))
    return any(_DOLLAR in piece and _START in piece for piece in pieces)


def is_secret(payload: msgspec.Raw) -> bool:
    """Whether the whole of it is one."""
    return _SECRET.match(payload) is not None


def has_secret(text: bytes) -> bool:
    return b'"$atfgraph.secret' in text


def is_masked(text: bytes) -> bool:
    return _MASK_JSON in text


def without_unset(text: bytes) -> bytes:
    return _UNSET.sub(b"", text)


def masked(text: bytes) -> bytes:
    """Return the payload, or the beginning of one, as plain JSON with no secret in it."""
    return without_unset(_SECRET.sub(_MASK_JSON, text))


def opened(members: dict[str, Any]) -> Any:
    """Return the secret that a JSON object stands for, or else the object."""
    if len(members) == 1:
        if isinstance(text := members.get(SECRET), str):
            return Hidden(text)
        if isinstance(text := members.get(SECRET_JSON), str):
            return _with_text_hidden(msgspec.json.decode(text))
    return members


def _with_text_hidden(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_text_hidden(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_with_text_hidden, value))
    return Hidden(value) if isinstance(value, str) else value
