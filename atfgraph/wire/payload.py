"""Turn values into JSON payloads and back, within the limits."""

import json
import re
from itertools import accumulate
from typing import Any

import msgspec
import orjson

from atfgraph.errors import InvalidPayload
from atfgraph.wire import marks
from atfgraph.wire.writing import MASKING, WHOLE, Writer

FRAME_BYTES = 1 << 20  # A frame is closed at this size, unless it holds one larger request.
FRAME_ITEMS = 1000
AS_MSGSPEC = orjson.OPT_NON_STR_KEYS | orjson.OPT_PASSTHROUGH_DATACLASS | orjson.OPT_PASSTHROUGH_DATETIME

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_SQUARE = bytes.maketrans(b"{}", b"[]")


class Limits(msgspec.Struct, frozen=True):
    """The server's limits. Each is the setting ATFGRAPH_MAX_<NAME>."""

    payload_bytes: int = 8 << 20
    nesting: int = 200
    depth: int = 1000
    steps: int = 1_000_000
    events: int = 100_000

    @property
    def message_bytes(self) -> int:
        """The largest frame or HTTP body: every transport limit follows from the one on payloads."""
        return self.payload_bytes + FRAME_BYTES

    def check(self, payload: msgspec.Raw, what: str) -> None:
        """Refuse a payload that is too large or too deeply nested, without parsing it."""
        size = len(payload)
        if size > self.payload_bytes:
            raise self.too_large(what, size)
        if size > 2 * self.nesting and _nests_beyond(bytes(payload), self.nesting):
            raise self.too_deep(what)

    def too_large(self, what: str, size: int) -> InvalidPayload:
        return InvalidPayload(
            f"The {what} is {size:,} bytes of JSON, over the payload limit of {self.payload_bytes:,}. "
            "Pass a reference to the data, or raise ATFGRAPH_MAX_PAYLOAD_BYTES on the server.",
            code="payload_too_large",
            status=413,
        )

    def too_deep(self, what: str) -> InvalidPayload:
        return InvalidPayload(
            f"The {what} is past the JSON nesting limit of {self.nesting} levels (ATFGRAPH_MAX_NESTING).",
            code="nesting_too_deep",
        )


def require_object(input: msgspec.Raw) -> None:
    if memoryview(input)[0] != ord("{") or marks.is_secret(input):
        raise InvalidPayload("The input must be a JSON object, whose keys are the handler's parameters.")


def _nests_beyond(text: bytes, limit: int) -> bool:
    if b"\\" in text:
        text = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = text.translate(_SQUARE, _NOT_STRUCTURE).replace(b'""', b"")
    brackets = b"".join(marks.split(b'"')[::2])
    if len(brackets) <= 2 * limit:
        return False
    # Dropping the innermost pairs takes exactly one level, and in wide data nearly all of the brackets.
    outer = brackets.replace(b"[]", b"")
    return any(depth >= limit for depth in accumulate(1 if mark == 0x5B else -1 for mark in outer))


builtin, to_json = MASKING.builtin, MASKING.to_json
_encode_sorted = msgspec.json.Encoder(order="sorted", enc_hook=str).encode
_decode = msgspec.json.Decoder().decode
_PACKED_NAN_OR_INFINITY = re.compile(rb"\xcb[\x7f\xff][\xf0-\xff]")


def _may_hold_nan(value: Any, writer: Writer) -> bool:
    """MessagePack keeps a float's bits, and is made twenty times as fast as `json` finds out for sure."""
    try:
        return bool(_PACKED_NAN_OR_INFINITY.search(writer.pack(value)))
    except OverflowError:  # An integer past 64 bits.
        return True


def write(value: Any, what: str, writer: Writer = WHOLE, *, repeatable: bool = False) -> msgspec.Raw:
    """Return a value that a program is to receive as JSON, or say why `what` cannot be.

    If `repeatable`, any process writes the same for it.
    """
    try:
        text = writer.to_json(writer.with_sets_in_order(value) if repeatable else value)
        # msgspec writes NaN and infinity as null, which would change the data silently.
        if b"null" in text and _may_hold_nan(value, writer):
            json.dumps(writer.builtin(value, str_keys=True), allow_nan=False)
    except RecursionError:
        raise InvalidPayload(
            f"The {what} contains itself, or is far past the JSON nesting limit.", code="nesting_too_deep"
        ) from None
    except UnicodeEncodeError:
        raise InvalidPayload(f"The {what} is not JSON: it holds text with a lone surrogate.") from None
    except (TypeError, ValueError) as error:
        reason = "it holds NaN or infinity" if "float values" in str(error) else str(error).rpartition("TypeError: ")[2]
        raise InvalidPayload(f"The {what} is not JSON: {reason}.") from None
    return msgspec.Raw(text)


def encode(value: Any, what: str) -> msgspec.Raw:
    """`write`, for a value that people are to read: its secrets are masked."""
    return write(value, what, MASKING)


def decode(payload: msgspec.Raw) -> Any:
    """Return plain values. The text of a secret is `Hidden`."""
    try:
        if not marks.is_marked(payload):
            return _decode(payload)
        value = _decode(text := marks.without_unset(bytes(payload)))
        return json.loads(text, object_hook=marks.opened) if marks.has_secret(text) else value
    except (msgspec.DecodeError, RecursionError) as error:
        raise InvalidPayload(f"The JSON cannot be read in Python: {error}.") from None


def canonical(payload: msgspec.Raw) -> bytes:
    """Return bytes that are equal for payloads that differ only in key order, spacing or marks."""
    return _encode_sorted(decode(payload))


def long_to_json(value: Any) -> bytes:
    """`to_json`, for what may hold an image: orjson copies plain text seven times as fast."""
    try:
        return orjson.dumps(value, builtin, AS_MSGSPEC)
    except TypeError:  # An integer past 64 bits, or something that is not JSON at all.
        return to_json(value)
