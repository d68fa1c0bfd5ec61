"""Describe a hint as the JSON that travels for it."""

from collections.abc import Sequence
from typing import Any

import msgspec
from pydantic.json_schema import GenerateJsonSchema

from atfgraph.wire.core_schemas import Node, is_secret, is_sensitive, nodes


class AsItTravels(GenerateJsonSchema):
    _shared: Sequence[Node] = ()

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> dict[str, Any]:
        """A hint with no JSON Schema stands for any value."""
        return {}

    def generate_inner(self, schema: Any) -> dict[str, Any]:
        described = super().generate_inner(schema)
        return described | {"writeOnly": True} if is_secret(schema) or is_sensitive(schema) else described

    def bytes_schema(self, schema: Any) -> dict[str, Any]:
        if self._config.val_json_bytes != "utf8":
            return super().bytes_schema(schema)
        return {"type": "string", "format": "binary", "contentEncoding": "base64"}

    def encode_default(self, dft: Any) -> Any:
        return msgspec.to_builtins(dft) if isinstance(dft, bytes) else super().encode_default(dft)

    def default_schema(self, schema: Any) -> dict[str, Any]:
        """Anyone who may call a capability can read its schema, so that has no secret's default."""
        described = super().default_schema(schema)
        holds_secret = any(is_secret(each) or is_sensitive(each) for each in nodes(schema, self._shared))
        if holds_secret and described.get("default") is not None:
            del described["default"]
        return described

    def definitions_schema(self, schema: Any) -> dict[str, Any]:
        self._shared = schema["definitions"]
        return super().definitions_schema(schema)
