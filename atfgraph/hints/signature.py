"""Read a handler's type hints as schemas, and validate input against them."""

import inspect
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Annotated, Any

import msgspec
import pydantic
from pydantic.fields import FieldInfo

from atfgraph.callables import awaited, fixed_keywords, hints_of, name_of, open_parameters
from atfgraph.errors import AtfgraphError, HandlerError
from atfgraph.hints import typed_dicts
from atfgraph.hints.json_schema import AsItTravels
from atfgraph.hints.reading import ANY_CLASS, Misfit, obstacles, reader_of
from atfgraph.wire.secrets import Places, Secrets


class Signature:
    def __init__(self, handler: Callable[..., Any], local_names: Mapping[str, Any]) -> None:
        name, hints = name_of(handler), hints_of(handler, local_names)
        for hint in hints.values():
            typed_dicts.adapt(hint, local_names)
        fields: dict[str, Any] = {}
        self._names: list[str] = []
        takes_extra = False
        for parameter in open_parameters(handler):
            if parameter.kind is parameter.VAR_KEYWORD:
                takes_extra = True
            elif parameter.kind is parameter.POSITIONAL_ONLY:
                raise AtfgraphError(f"{name} must take {parameter.name} by keyword.", code="bad_handler")
            elif parameter.kind is not parameter.VAR_POSITIONAL:
                # Fields go by alias, as a parameter may have a name that Pydantic reserves, such as `schema`.
                fields[f"field_{len(fields)}"] = _field(parameter, hints.get(parameter.name, Any))
                self._names.append(parameter.name)
        config = ANY_CLASS | pydantic.ConfigDict(extra="allow" if takes_extra else "forbid")
        try:
            self._model: type[pydantic.BaseModel] = pydantic.create_model(name, __config__=config, **fields)
            self._model.model_rebuild(_types_namespace=local_names)
        except (pydantic.PydanticUserError, pydantic.PydanticUndefinedAnnotation) as error:
            message = f"The type hints of {name} cannot be read: {error.message}"
            raise AtfgraphError(message, code="bad_handler") from None
        for place, reason in obstacles(self._model):
            raise AtfgraphError(f"{name} cannot be given {place}: {reason}.", code="bad_handler")
        self._local_names = local_names
        self._reader = reader_of(self._model)
        self._fixed = fixed_keywords(handler) if takes_extra else ()
        self.returns = awaited(hints.get("return", Any))

    def input_schema(self) -> dict[str, Any]:
        return self._model.model_json_schema(schema_generator=AsItTravels)

    def output_schema(self) -> dict[str, Any]:
        for config in (ANY_CLASS, None):  # A class that has a configuration of its own takes no other.
            try:
                adapter: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(self.returns, config=config)
                adapter.rebuild(_types_namespace=self._local_names)
                return adapter.json_schema(mode="serialization", schema_generator=AsItTravels)
            except (pydantic.PydanticUserError, pydantic.PydanticUndefinedAnnotation):
                continue
        return {}

    @cached_property
    def secrets(self) -> Secrets:
        return Secrets(Places([self.input_schema()]), Places([self.output_schema()]))

    def validated(self, target: str, input: msgspec.Raw, *, converts: bool = True) -> Any:
        """Return a model of the input, converted to the hinted types."""
        try:
            valid = self._reader.read(input, "input", converts=converts)
            for name in self._fixed:
                if name in valid.__pydantic_extra__:
                    raise Misfit(f"{name}: The node has fixed this argument.")
        except Misfit as misfit:
            raise HandlerError(f"Invalid input for {target}. {misfit}", code="invalid_input") from None
        return valid

    def keywords(self, valid: Any) -> dict[str, Any]:
        """Return the handler's keyword arguments from what `validated` gave."""
        arguments = dict(zip(self._names, valid.__dict__.values(), strict=True))
        return arguments | valid.__pydantic_extra__ if valid.__pydantic_extra__ else arguments


def _field(parameter: inspect.Parameter, hint: Any) -> tuple[Any, Any]:
    alias = pydantic.Field(alias=parameter.name)
    if isinstance(parameter.default, FieldInfo):
        return Annotated[hint, alias], parameter.default
    return Annotated[hint, alias], ... if parameter.default is parameter.empty else parameter.default
