"""A handler with the options that it was declared with."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

import msgspec

from atfgraph.callables import description_of, name_of, open_parameters, source_of
from atfgraph.errors import AtfgraphError
from atfgraph.guardrails import Guardrail
from atfgraph.wire.fields import NAME_PATTERN
from atfgraph.wire.nodes import Definition, Kind, Options
from atfgraph.wire.usage import Budget

if TYPE_CHECKING:
    from atfgraph.hints.signature import Signature


class HandlerOptions(TypedDict, total=False):
    """What `@app.skill` and `@app.traversal` take."""

    name: str
    description: str
    tags: Sequence[str]
    max_attempts: int
    max_recoveries: int
    timeout_seconds: float | None
    queue_timeout_seconds: float | None
    backoff: tuple[float, float]
    retry_on: type[BaseException] | tuple[type[BaseException], ...]
    guardrails: Sequence[Guardrail | str | Callable[..., Any]]
    concurrency: int
    concurrency_key: str
    exclusive: bool
    budget: Budget
    schedule: str
    timezone: str


def checked_name(name: object, what: str) -> str:
    if not isinstance(name, str) or not re.match(NAME_PATTERN, name):
        raise AtfgraphError(
            f"{name!r} cannot be {what}: use up to 100 letters, digits, - and _, starting with a letter.",
            code="bad_name",
        )
    return name


class Handler:
    def __init__(
        self, function: Callable[..., Any], kind: Kind, local_names: Mapping[str, Any], **given: Unpack[HandlerOptions]
    ) -> None:
        rest: dict[str, Any] = dict(given)
        self.function, self.source = function, source_of(function)
        self.kind = kind
        self.name = checked_name(rest.pop("name", name_of(function)), "a capability's name")
        self.description: str = rest.pop("description", None) or description_of(function)
        self.tags = list(rest.pop("tags", ()))
        retry_on = rest.pop("retry_on", ())
        self.retry_on: tuple[type[BaseException], ...] = (retry_on,) if isinstance(retry_on, type) else tuple(retry_on)
        self.guardrails: list[Guardrail | str | Callable[..., Any]] = list(rest.pop("guardrails", ()))
        self.is_async = inspect.iscoroutinefunction(self.source)
        self.package = str(getattr(self.source, "__module__", "")).partition(".")[0]
        self._local_names = local_names
        self.counts_children = "timeout_seconds" in rest  # The default counts only the handler's own time.
        try:
            self.options = msgspec.convert(msgspec.to_builtins(rest), Options)
        except (msgspec.ValidationError, TypeError) as error:
            raise AtfgraphError(f"An option of {self.name} is wrong: {error}.", code="bad_option") from None
        self._check_function()
        self._check_options()

    def _check_function(self) -> None:
        if inspect.isgeneratorfunction(self.source) or inspect.isasyncgenfunction(self.source):
            message = f"{self.name} is a generator. Return a list, and report on the way with app.progress."
            raise AtfgraphError(message, code="bad_handler")
        owner = getattr(self.source, "__qualname__", "").rpartition(".")[0]
        if owner and not owner.endswith("<locals>") and self.positional_names[:1] in (["self"], ["cls"]):
            raise AtfgraphError(
                f"{self.name} is a method of {owner} with no instance. "
                f"Make one, and declare its method: app.skill(instance.{name_of(self.function)}).",
                code="bad_handler",
            )

    @cached_property
    def positional_names(self) -> list[str]:
        return [each.name for each in open_parameters(self.function) if each.kind is each.POSITIONAL_OR_KEYWORD]

    def _check_options(self) -> None:
        options = self.options
        if field := options.concurrency_key:
            parameters = {each.name: each for each in open_parameters(self.function)}
            takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
            if options.concurrency is None or not (takes_any or field in parameters):
                message = f"The concurrency_key of {self.name} must name one of its parameters, and needs concurrency=."
                raise AtfgraphError(message, code="bad_option")
        if options.schedule:
            from atfgraph.cron import next_tick

            next_tick(options.schedule, options.timezone, datetime.now(UTC))

    @cached_property
    def signature(self) -> "Signature":
        """Read late: hints may name what is defined further down, and Pydantic is slow to import."""
        from atfgraph.hints.signature import Signature

        return Signature(self.function, self._local_names)

    def definition(self) -> Definition:
        input_schema = self.signature.input_schema()
        if self.options.schedule and input_schema.get("required"):
            message = f"{self.name} has a schedule, which passes no input, so each of its parameters needs a default."
            raise AtfgraphError(message, code="bad_option")
        return Definition(
            name=self.name,
            kind=self.kind,
            description=self.description[:20_000],
            tags=self.tags,
            input_schema=input_schema,
            output_schema=self.signature.output_schema(),
            options=self.options,
        )
