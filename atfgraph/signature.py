"""Read a handler's type hints as schemas, and validate input against them."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Any, Literal, get_type_hints

import msgspec
import pydantic
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema

from atfgraph.errors import AtfgraphError, HandlerError
from atfgraph.wire import payload

_MOST_PROBLEMS = 5


class _LenientSchema(GenerateJsonSchema):
    """A hint with no JSON Schema stands for any value, so that it cannot keep a node from starting."""

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> dict[str, Any]:
        return {}


class Signature:
    def __init__(self, handler: Callable[..., Any], local_names: Mapping[str, Any]) -> None:
        name = getattr(handler, "__name__", "handler")
        try:
            hints = get_type_hints(handler, localns=dict(local_names), include_extras=True)
        except NameError as error:
            raise AtfgraphError(f"The type hints of {name} cannot be read: {error}.", code="bad_handler") from None
        fields: dict[str, Any] = {}
        self._names: list[str] = []
        takes_extra = False
        for parameter in inspect.signature(handler).parameters.values():
            if parameter.kind is parameter.VAR_KEYWORD:
                takes_extra = True
            elif parameter.kind is parameter.POSITIONAL_ONLY:
                raise AtfgraphError(f"{name} must take {parameter.name} by keyword.", code="bad_handler")
            elif parameter.kind is not parameter.VAR_POSITIONAL:
                # Fields go by alias, as a parameter may have a name that Pydantic reserves, such as `schema`.
                fields[f"field_{len(fields)}"] = _field(parameter, hints.get(parameter.name, Any))
                self._names.append(parameter.name)
        config = pydantic.ConfigDict(extra="allow" if takes_extra else "forbid", arbitrary_types_allowed=True)
        self._model: type[pydantic.BaseModel] = pydantic.create_model(name, __config__=config, **fields)
        self._validator = self._model.__pydantic_validator__
        parts = list(_parts(self._model.__pydantic_core_schema__))
        self._may_be_strict = any(part.get("strict") is True for part in parts)
        self._one_way_names = {name for part in parts for name in _written_but_not_read(part)}
        self._returns = hints.get("return", Any)

    def input_schema(self) -> dict[str, Any]:
        return self._model.model_json_schema(schema_generator=_LenientSchema)

    def output_schema(self) -> dict[str, Any]:
        try:
            adapter: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(self._returns)
        except pydantic.PydanticUserError:
            return {}
        return adapter.json_schema(mode="serialization", schema_generator=_LenientSchema)

    def arguments(self, target: str, input: msgspec.Raw) -> dict[str, Any]:
        """Return the handler's keyword arguments, converted to the hinted types."""
        if self._one_way_names and (place := self._passed_over(input)):
            raise HandlerError(
                f"Invalid input for {target}. {place} would be lost: its class writes the field under that name and "
                "reads it under another. Give the field alias=, which does both.",
                code="invalid_input",
            )
        try:
            valid = self._validate(input)
        except pydantic.ValidationError as error:
            problems = [
                f"{'.'.join(map(str, problem['loc'])) or 'input'}: {problem['msg']}"
                for problem in error.errors(include_input=False)[:_MOST_PROBLEMS]
            ]
            raise HandlerError(f"Invalid input for {target}. {'; '.join(problems)}.", code="invalid_input") from None
        arguments = dict(zip(self._names, valid.__dict__.values(), strict=True))
        return arguments | valid.__pydantic_extra__ if valid.__pydantic_extra__ else arguments

    def _passed_over(self, input: msgspec.Raw) -> str | None:
        """Find a field of an instance that its own class would leave at its default."""
        try:
            self._validate(input, extra="forbid")
        except pydantic.ValidationError as error:
            for problem in error.errors(include_input=False):
                *within, name = problem["loc"] or [""]
                if problem["type"] == "extra_forbidden" and within and name in self._one_way_names:
                    return ".".join(map(str, problem["loc"]))
        return None

    def _validate(self, input: msgspec.Raw, extra: Literal["forbid"] | None = None) -> Any:
        """Each pass decodes the input anew, as a validator may change what it is given."""
        try:
            return self._validator.validate_python(payload.decode(input), extra=extra)
        except pydantic.ValidationError:
            if not self._may_be_strict:
                raise
        # A strict type takes a date or an enum as text only if Pydantic reads the JSON. That is not tried first, as it
        # also reads "007" as a Decimal where a str would do. Written out again, a repeated key is as policies saw it.
        return self._validator.validate_json(payload.to_json(payload.decode(input)), extra=extra)


def _parts(schema: Any) -> Iterator[dict[str, Any]]:
    if isinstance(schema, dict):
        yield schema
        schema = [part for key, part in schema.items() if key != "default" or schema.get("type") != "default"]
    if isinstance(schema, list | tuple):
        for part in schema:
            yield from _parts(part)


def _written_but_not_read(part: dict[str, Any]) -> Iterator[str]:
    for name, field in part["fields"].items() if part.get("type") == "model-fields" else ():
        if (written := field.get("serialization_alias", name)) != field.get("validation_alias", name):
            yield written


def _field(parameter: inspect.Parameter, hint: Any) -> tuple[Any, Any]:
    alias = pydantic.Field(alias=parameter.name)
    if isinstance(parameter.default, FieldInfo):
        return Annotated[hint, alias], parameter.default
    return Annotated[hint, alias], ... if parameter.default is parameter.empty else parameter.default
