"""Validate a payload against a hint, and give the value that was sent."""

import functools
import json
from collections.abc import Callable, Iterator
from typing import Any, Literal

import msgspec
import pydantic
from pydantic_core import SchemaValidator

from atfgraph.errors import AtfgraphError, InvalidPayload
from atfgraph.hints import conversions, typed_dicts
from atfgraph.hints.unset import restore_unset
from atfgraph.wire import marks, payload
from atfgraph.wire.core_schemas import Node, nodes, rewritten

ANY_CLASS = pydantic.ConfigDict(arbitrary_types_allowed=True)
_MOST_PROBLEMS = 5


class Misfit(Exception):
    """Its text says where a payload does not fit its hint, and quotes none of it."""


class Reader:
    def __init__(self, schema: Node, validator: Any) -> None:
        """`validator` is Pydantic's own for the schema."""
        self._plain_validator = self._validator = validator
        if conversions.needs_converting(schema):
            self._validator = SchemaValidator(rewritten(schema, conversions.converting), _use_prebuilt=False)
        parts = nodes(schema)
        self._may_be_strict = any(part.get("strict") or part.get("config", {}).get("strict") for part in parts)
        self._one_way_names = {name for part in parts for name in _written_but_not_read(part)}

    def read(self, sent: msgspec.Raw, whole: str, *, converts: bool = True) -> Any:
        """`whole` is what to call the payload in a problem. Unless it `converts`, text is taken for its own bytes."""
        validator = self._validator if converts else self._plain_validator
        if self._one_way_names and (place := self._passed_over(validator, sent)):
            raise Misfit(
                f"{place} would be lost: its class writes the field under that name and reads it under another. "
                "Give the field alias=, which does both."
            )
        try:
            value = self._validate(validator, sent)
        except pydantic.ValidationError as error:
            problems = [
                f"{'.'.join(map(str, problem['loc'])) or whole}: {problem['msg']}"
                for problem in error.errors(include_input=False)[:_MOST_PROBLEMS]
            ]
            raise Misfit(f"{'; '.join(problems)}.") from None
        if marks.is_marked(sent):
            restore_unset(value, msgspec.json.decode(sent))
        return value

    def _passed_over(self, validator: Any, sent: msgspec.Raw) -> str | None:
        """Find a field of an instance that its own class would leave at its default."""
        try:
            self._validate(validator, sent, extra="forbid")
        except pydantic.ValidationError as error:
            for problem in error.errors(include_input=False):
                *within, name = problem["loc"] or [""]
                if problem["type"] == "extra_forbidden" and within and name in self._one_way_names:
                    return ".".join(map(str, problem["loc"]))
        return None

    def _validate(self, validator: Any, sent: msgspec.Raw, extra: Literal["forbid"] | None = None) -> Any:
        """Each pass decodes the payload anew, as a validator may change what it is given."""
        try:
            return validator.validate_python(payload.decode(sent), extra=extra)
        except pydantic.ValidationError:
            if not self._may_be_strict:
                raise
        # A strict type takes a date or an enum as text only if Pydantic reads the JSON. That is not tried first, as it
        # also reads "007" as a Decimal where a str would do. Written out again, a repeated key is as policies saw it.
        return validator.validate_json(json.dumps(payload.decode(sent)), extra=extra)


def _written_but_not_read(part: Node) -> Iterator[str]:
    for name, field in part["fields"].items() if part.get("type") == "model-fields" else ():
        if (written := field.get("serialization_alias", name)) != field.get("validation_alias", name):
            yield written


def reader_for(hint: Any, what: str) -> Callable[[msgspec.Raw], Any]:
    try:
        hash(hint)
    except TypeError:
        reader = _make_reader(hint, repr(hint))
    else:
        reader = _kept_reader(hint, repr(hint))

    def read(sent: msgspec.Raw) -> Any:
        try:
            return reader.read(msgspec.Raw(b'{"value":%b}' % sent), "value").value
        except Misfit as misfit:
            raise InvalidPayload(f"The {what} does not fit its type. {misfit}", code="wrong_type") from None

    return read


def _make_reader(hint: Any, name: str) -> Reader:
    """`name` keeps apart, in the cache, unions that are equal though their choices come in another order."""
    typed_dicts.adapt(hint, {})
    try:
        holder = pydantic.create_model("value", __config__=ANY_CLASS, value=(hint, ...))
        holder.model_rebuild()
    except (pydantic.PydanticUserError, pydantic.PydanticUndefinedAnnotation) as error:
        raise AtfgraphError(f"No value can be read as {name}: {error.message}", code="bad_option") from None
    for _, reason in obstacles(holder):
        raise AtfgraphError(f"No value can be read as {name}: {reason}.", code="bad_option")
    return reader_of(holder)


_kept_reader = functools.lru_cache(maxsize=1024)(_make_reader)


def reader_of(holder: type[pydantic.BaseModel]) -> Reader:
    return Reader(dict(holder.__pydantic_core_schema__), holder.__pydantic_validator__)


def obstacles(holder: type[pydantic.BaseModel]) -> Iterator[tuple[str, str]]:
    """Yield each field that cannot arrive as it was sent, with the reason."""
    schema: Node = dict(holder.__pydantic_core_schema__)
    model = schema["schema"] if "definitions" in schema else schema
    for name, field in model["schema"]["fields"].items():
        if reason := conversions.obstacle(field, schema.get("definitions", [])):
            yield field.get("validation_alias", name), reason
