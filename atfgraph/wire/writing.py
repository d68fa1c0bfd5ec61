"""Turn any value into JSON's own, the same way inside a Pydantic model as outside."""

import json
from collections import deque
from collections.abc import Callable, KeysView, Mapping, ValuesView
from dataclasses import fields, is_dataclass
from functools import lru_cache, partial
from typing import Any

import msgspec

from atfgraph.wire import marks
from atfgraph.wire.core_schemas import Node, is_secret, is_sensitive, nodes, rewritten
from atfgraph.wire.scalars import scalar

_KEEPS_NAN: Any = {"ser_json_inf_nan": "constants"}  # To be refused later. By default it would become null.


class Writer:
    """With `is_whole` a value keeps its secrets and carries marks. Without, it is for people, and they are masked."""

    def __init__(self, *, is_whole: bool) -> None:
        self._is_whole = is_whole
        self._serialiser_of = lru_cache(maxsize=1024)(self._make_serialiser)
        self.builtin = partial(msgspec.to_builtins, enc_hook=self.convert)
        self.to_json = msgspec.json.Encoder(enc_hook=self.convert).encode
        self.pack = msgspec.msgpack.Encoder(enc_hook=self.convert).encode

    def convert(self, value: Any) -> Any:
        """Convert what msgspec does not know."""
        kind: Any = type(value)
        if isinstance(value, marks.Hidden):
            return self._secret(str(value))
        if hasattr(kind, "get_secret_value"):
            return self._secret(value.get_secret_value())
        if hasattr(kind, "model_dump"):
            if serialiser := self._serialiser_of(kind):
                return serialiser.to_python(value, mode="json", by_alias=True, warnings=False)
            return value.model_dump(mode="json", by_alias=True)
        if isinstance(value, msgspec.Raw):
            return msgspec.json.decode(value)
        if isinstance(value, Mapping):
            return dict(value)
        if isinstance(value, deque | range | KeysView | ValuesView):
            return list(value)
        return scalar(value)

    def _secret(self, value: Any) -> Any:
        if not self._is_whole:
            return marks.MASK
        value = _unmarked(self._leaf(value))
        if isinstance(value, str):
            return {marks.SECRET: value}
        return {marks.SECRET_JSON: json.dumps(value, allow_nan=False)}

    def _leaf(self, value: Any) -> Any:
        return self.builtin(self.with_sets_in_order(value), str_keys=True)

    def with_sets_in_order(self, value: Any) -> Any:
        """A set has another order in each process."""
        if isinstance(value, set | frozenset):
            return sorted(map(self.with_sets_in_order, value), key=self.to_json)
        if isinstance(value, Mapping):
            return {key: self.with_sets_in_order(each) for key, each in value.items()}
        if isinstance(value, list | tuple | deque):
            return list(map(self.with_sets_in_order, value))
        if is_dataclass(type(value)):
            return {field.name: self.with_sets_in_order(getattr(value, field.name)) for field in fields(value)}
        return self.builtin(value, order="deterministic") if isinstance(value, msgspec.Struct) else value

    # Pydantic's models.

    def _make_serialiser(self, model: Any) -> Any:
        """Return None for a class that has its own `model_dump`, unless that would spoil bytes or a secret."""
        if not hasattr(model, "__pydantic_core_schema__"):
            return None
        from pydantic import BaseModel
        from pydantic_core import SchemaSerializer

        model.model_rebuild(raise_errors=False)
        schema = dict(model.__pydantic_core_schema__)
        is_delicate = any(
            node.get("type") == "bytes" or is_secret(node) or is_sensitive(node) for node in nodes(schema)
        )
        if model.model_dump is not BaseModel.model_dump and not is_delicate:
            return None
        return SchemaSerializer(rewritten(schema, self._rewrite), _KEEPS_NAN, _use_prebuilt=False)

    def _rewrite(self, node: Node) -> Node:
        kind = node.get("type")
        if "config" in node:
            node["config"] = node["config"] | _KEEPS_NAN
            if node["config"].get("extra_fields_behavior") == "allow" and kind == "model":
                for part in nodes(node["schema"]):
                    if part.get("type") == "model-fields":
                        part.setdefault("extras_schema", self._rewrite({"type": "any"}))
                        break
        if is_secret(node):
            return node | _written_by(self._leaf)
        if is_sensitive(node):
            inner = self._rewrite({key: each for key, each in node.items() if key not in ("metadata", "ref")})
            return node | _written_by(self._sensitive, around=inner)
        if "function" in node.get("serialization", ()):
            node["serialization"] = self._keeping_secrets(node["serialization"])
        if kind == "model" and self._is_whole and not node.get("root_model"):
            return node | _written_by(_with_unset, around=node)
        if "serialization" in node:
            return node
        if kind in ("any", "bytes", "is-instance", "function-plain"):
            return node | _written_by(self._leaf)
        if kind in ("set", "frozenset"):
            return node | _written_by(lambda value, write: sorted(write(value), key=self.to_json), around=node)
        return node

    def _keeping_secrets(self, serialiser: Node) -> Node:
        """Pydantic would mask a secret that the user's own serialiser returns."""

        def kept(value: Any) -> Any:
            if type(value) is dict:
                return {key: kept(each) for key, each in value.items()}
            if type(value) in (list, tuple):
                return type(value)(map(kept, value))
            return self.convert(value) if hasattr(value, "get_secret_value") or hasattr(value, "model_dump") else value

        changed = serialiser | {"function": lambda *arguments: kept(serialiser["function"](*arguments))}
        returned = nodes(serialiser.get("return_schema", {}))
        if any(is_secret(each) or each.get("type") in ("model", "definition-ref") for each in returned):
            del changed["return_schema"]
        return changed

    def _sensitive(self, value: Any, write: Callable[[Any], Any]) -> Any:
        return None if value is None else self._secret(write(value))


def _written_by(function: Callable[..., Any], around: Node | None = None) -> Node:
    if around is None:
        return {"serialization": {"type": "function-plain", "function": function}}
    inner = {key: each for key, each in around.items() if key != "ref"}
    return {"serialization": {"type": "function-wrap", "function": function, "schema": inner}}


def _with_unset(model: Any, write: Callable[[Any], Any]) -> Any:
    """Unset fields are written too: the reader may have no class, or one with other defaults."""
    written = write(model)
    if isinstance(written, dict) and hasattr(model, "model_fields_set"):
        given, declared = model.model_fields_set, type(model).model_fields
        keys = (field.serialization_alias or name for name, field in declared.items() if name not in given)
        if unset := [key for key in keys if key in written]:
            written[marks.UNSET] = unset
    return written


def _unmarked(value: Any) -> Any:
    """Marks do not nest."""
    if isinstance(value, list | tuple):
        return list(map(_unmarked, value))
    if not isinstance(value, dict):
        return str(value) if isinstance(value, str) else value
    if (secret := marks.opened(value)) is not value:
        return _unmarked(secret)
    return {key: _unmarked(each) for key, each in value.items() if key != marks.UNSET}


WHOLE, MASKING = Writer(is_whole=True), Writer(is_whole=False)
