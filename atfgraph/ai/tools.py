"""Show capabilities to a model as functions, and check the calls that it makes."""

import difflib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import msgspec

from atfgraph.effects.join import Call
from atfgraph.errors import AccessDenied, AtfgraphError
from atfgraph.model import ToolCall
from atfgraph.wire import payload
from atfgraph.wire.nodes import Capability
from atfgraph.wire.secrets import NOWHERE, Places

if TYPE_CHECKING:
    from jsonschema_rs import Validator

T = TypeVar("T")

LONGEST_NAME = 64


class Caller(Protocol):
    """An agent, as the tools of its model need it."""

    def target_for(self, target: str) -> str: ...

    async def describe(self, target: str, version: str | None = None) -> Capability: ...

    async def call_with(self, target: str, input: Any = None, version: str | None = None) -> Any: ...


@dataclass(frozen=True)
class Tool:
    """A target for a model to call. The arguments in `bind` are fixed: the model neither sees nor can change them."""

    target: str | Capability
    bind: Mapping[str, Any] = field(default_factory=dict)
    name: str | None = None
    description: str | None = None


class BadToolCall(Exception):
    """Its text goes back to the model, which can correct the call."""


@dataclass
class Function:
    """A tool whose capability has been looked up."""

    name: str
    target: str
    description: str
    input_schema: dict[str, Any]
    bind: Mapping[str, Any] = field(default_factory=dict)
    version: str | None = None
    tags: Sequence[str] = ()
    is_subagent: bool = False
    refusal: str | None = None  # Why it may not be called.
    secrets: Places = NOWHERE  # In its result.

    @cached_property
    def parameters(self) -> dict[str, Any]:
        schema = self.input_schema
        properties = {name: each for name, each in schema.get("properties", {}).items() if name not in self.bind}
        required = [name for name in schema.get("required", ()) if name not in self.bind]
        return schema | {"type": "object", "properties": properties, "required": required}

    @cached_property
    def _validator(self) -> "Validator | None":
        import jsonschema_rs

        try:
            return jsonschema_rs.validator_for(self.parameters, offline=True)
        except ValueError:  # Any worker may have written it. The capability checks its own input in any case.
            return None

    def shown(self) -> dict[str, Any]:
        return {
            "type": "function",
            "function": {"name": self.name, "description": self.description, "parameters": self.parameters},
        }

    def call(self, text: str) -> Call:
        try:
            given = msgspec.json.decode(text or "{}", type=dict[str, Any])
        except (msgspec.DecodeError, RecursionError) as error:
            raise BadToolCall(f"The arguments must be a JSON object: {error}.") from None
        arguments = {name: value for name, value in given.items() if name not in self.bind}
        try:
            problem = self._validator and next(self._validator.iter_errors(arguments), None)
        except ValueError as error:  # They are nested more deeply than it can follow.
            raise BadToolCall(f"The arguments cannot be checked: {error}.") from None
        if problem:
            place = ".".join(map(str, ["$", *problem.instance_path]))
            raise BadToolCall(f"Invalid arguments at {place}: {problem.message[:500]}.")
        return Call(self.target, arguments | dict(self.bind), self.version)


def function_name(target: str) -> str:
    """Model APIs allow no dot."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", target)


def as_text(value: Any) -> str:
    """Secrets are masked: a model's provider would see them, and its replies are recorded for people to read."""
    value = payload.builtin(value)
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def one_version_each(tools: Sequence[T]) -> list[T]:
    """Discovery lists each version of a target, the highest first. A model is shown the first that has a worker."""
    if isinstance(tools, str):
        raise AtfgraphError(f'tools= is a list, as in tools=["{tools}"].', code="bad_option")
    best: dict[str, Capability] = {}
    for tool in tools:
        if isinstance(tool, Capability) and tool.live_workers:
            best.setdefault(tool.target, tool)
    return [tool for tool in tools if not isinstance(tool, Capability) or best.setdefault(tool.target, tool) is tool]


async def look_up(agent: Caller, tool: Tool | Capability | str, version: str | None = None) -> Function:
    tool = tool if isinstance(tool, Tool) else Tool(tool)
    if isinstance(tool.target, Capability):
        target, version = tool.target.target, tool.target.version  # The version whose schema the model is shown.
    elif not isinstance(tool.target, str):
        raise AtfgraphError(
            f'A tool is a target such as "maps.route", a Capability or a Tool, not a {type(tool.target).__name__}. '
            "Declare a function with @app.skill, and list its name.",
            code="bad_option",
        )
    else:
        target = agent.target_for(tool.target)
    name = tool.name or function_name(target)[-LONGEST_NAME:]
    try:
        found = tool.target if isinstance(tool.target, Capability) else await agent.describe(target, version)
    except AccessDenied as refusal:
        return Function(name, target, tool.description or "", {}, tool.bind, version, refusal=refusal.message)
    if found.input_schema.get("additionalProperties") is False:
        for bound in tool.bind.keys() - found.input_schema.get("properties", {}).keys():
            raise AtfgraphError(f"{target} has no parameter {bound} to bind.", code="bad_option")
    description = tool.description or found.description
    return Function(
        name,
        target,
        description,
        found.input_schema,
        tool.bind,
        version,
        found.tags,
        secrets=Places([found.output_schema]),
    )


class Toolbox:
    def __init__(self, functions: Sequence[Function]) -> None:
        self.functions = {function.name: function for function in functions}
        for function in functions:
            if (other := self.functions[function.name]) is not function:
                raise AtfgraphError(
                    f'A model would know both {function.target} and {other.target} as "{function.name}". Rename one.',
                    code="bad_option",
                )

    def read(self, asked: ToolCall) -> tuple[Function, Call]:
        function = self.functions.get(asked.name) or self.functions.get(asked.name.replace(".", "_"))
        if function is None:
            near = difflib.get_close_matches(asked.name, self.functions, 5, cutoff=0)
            raise BadToolCall(f"There is no tool named {asked.name!r}. There are: {', '.join(near)}.")
        if function.refusal and function.is_subagent:
            raise BadToolCall(function.refusal)
        return function, function.call(asked.arguments)
