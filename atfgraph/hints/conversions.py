"""Teach Pydantic to read what the SDK writes, and find the hints that nothing sent could fit."""

import contextlib
import json
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import partial
from typing import Any

import msgspec
from pydantic_core import SchemaValidator, ValidationError, core_schema

from atfgraph.wire.core_schemas import Node, children, is_secret, nodes, spells_itself

_JSON_TYPES = (dict, list, str, int, float, bool, type(None))
_AS_TEXT = ("date", "datetime", "time", "timedelta", "decimal", "uuid")
_URL_SAFE = str.maketrans("-_", "+/")
_NUMPY_KINDS = {"b": bool, "i": int, "u": int, "f": float, "U": str, "M": datetime, "m": timedelta}
_NEED_ALL = (
    *("list", "set", "frozenset", "tuple", "dict", "function-after", "model", "model-fields", "model-field"),
    *("dataclass", "dataclass-args", "dataclass-field", "typed-dict", "typed-dict-field"),
)


def converting(node: Node) -> Node:
    """For `rewritten`."""
    convert = _converter(node)
    if convert is None:
        return node
    reference = node.pop("ref", None)
    return dict(core_schema.no_info_before_validator_function(convert, node, ref=reference))


def needs_converting(schema: Node) -> bool:
    return any(map(_converter, nodes(schema)))


def _converter(node: Node) -> Callable[[Any], Any] | None:
    if node.get("type") == "bytes":
        return _from_base64
    if node.get("type") == "union" and node.get("mode", "smart") == "smart":
        kinds = [each["type"] for each in children(node)]
        if "str" not in kinds and (as_text := [SchemaValidator({"type": each}) for each in kinds if each in _AS_TEXT]):
            return partial(_as_spelled, as_text)
    return _maker(node)


def _as_spelled(validators: list[SchemaValidator], value: Any) -> Any:
    """Left to itself, a union takes the first choice that text converts to: midnight becomes a date."""
    for validator in validators if isinstance(value, str) else ():
        with contextlib.suppress(ValidationError):
            return validator.validate_json(json.dumps(value), strict=True)
    return value


def _from_base64(value: Any) -> Any:
    try:
        return msgspec.convert(value.translate(_URL_SAFE), bytes) if isinstance(value, str) else value
    except msgspec.ValidationError:
        raise ValueError("bytes are sent as base64") from None


def _maker(node: Node) -> Callable[[Any], Any] | None:
    """Return what makes an instance of a class that the SDK can write and that Pydantic does not know."""
    kind: Any = node.get("cls")
    if node.get("type") != "is-instance" or not issubclass(type(kind), type):
        return None
    library = kind.__module__.partition(".")[0]
    if kind is bytearray or issubclass(kind, msgspec.Struct):
        return partial(msgspec.convert, type=kind)
    if library == "pandas" and issubclass(kind, datetime | timedelta):
        return partial(_through, datetime if issubclass(kind, datetime) else timedelta, kind)
    if library == "numpy" and any(base.__name__ == "generic" for base in kind.__mro__):
        try:
            return partial(_through, _NUMPY_KINDS[kind().dtype.kind], kind)
        except (TypeError, KeyError):  # It is abstract, or has no match in JSON.
            return None
    return None


def _through(plain: type, kind: type, value: Any) -> Any:
    try:
        return kind(msgspec.convert(value, plain))
    except OverflowError:
        raise ValueError(f"it is out of range for {kind.__name__}") from None


def obstacle(node: Node, definitions: list[Node]) -> str | None:
    """Say why nothing that is sent could arrive as this type, or why some of it would arrive changed."""
    spoiling = filter(None, map(_spoiling, nodes(node, definitions, spells_itself)))
    return _unreachable(node, {each["ref"]: each for each in definitions}) or next(spoiling, None)


def _unreachable(node: Node, unvisited: dict[str, Node]) -> str | None:
    kind = node.get("type")
    if kind == "definition-ref":
        return _unreachable(unvisited.pop(node["schema_ref"], {}), unvisited)
    if kind in ("callable", "is-subclass"):
        return "a function or a class cannot be sent. Pass its name"
    if kind == "is-instance" and not (_maker(node) or any(isinstance(each(), node["cls"]) for each in _JSON_TYPES)):
        name = getattr(node["cls"], "__name__", "value")
        return f"a {name} cannot be sent as JSON. Use a Pydantic model, a dataclass or plain values"
    if kind != "union" and (kind not in _NEED_ALL or node.get("required") is False):
        return None
    reasons = [_unreachable(each, unvisited) for each in children(node)]
    return None if kind == "union" and not all(reasons) else next(filter(None, reasons), None)


def _spoiling(node: Node) -> str | None:
    if node.get("type") == "union" and {"str", "bytes"} <= set(map(_written_as, children(node))):
        return "bytes travel as base64, which cannot be told from text. Hint it as one of the two"
    if node.get("custom_init") and any(each.get("type") == "bytes" for each in nodes(node, (), spells_itself)):
        return f"the __init__ of {node['cls'].__name__} would be given its bytes as base64. Use model_post_init"
    return None


def _written_as(node: Node) -> str | None:
    if node.get("type") == "lax-or-strict" and is_secret(node["lax_schema"]):
        return str(node["lax_schema"]["json_schema"]["schema"]["type"])
    return node.get("type")
