"""A node: its label, its capabilities and their guardrails."""

import difflib
import inspect
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager
from functools import cached_property
from typing import Any, Self, TypeVar, Unpack, overload

from atfgraph import targets
from atfgraph.client import Client
from atfgraph.delegation.brief import Brief
from atfgraph.errors import AtfgraphError, NotFound
from atfgraph.guardrails import Guardrail, Phase
from atfgraph.handler import Handler, HandlerOptions, checked_name
from atfgraph.wire.fields import VERSION_PATTERN
from atfgraph.wire.nodes import Definition, Kind

F = TypeVar("F", bound=Callable[..., Any])
Lifespan = AbstractAsyncContextManager[Any] | Callable[..., AbstractAsyncContextManager[Any]]


class _Declare:
    """`@app.skill` and `@app.traversal`. They return the function as it was, so it can still be called directly."""

    def __init__(self, agent: "Node", kind: Kind) -> None:
        self._agent = agent
        self._kind: Kind = kind

    @overload
    def __call__(self, function: F, /) -> F: ...

    @overload
    def __call__(self, name: str = ..., /, **options: Unpack[HandlerOptions]) -> Callable[[F], F]: ...

    def __call__(self, first: Any = None, /, **options: Unpack[HandlerOptions]) -> Any:
        # Hints that are strings may name classes defined in the function that declares the handler.
        declarer = sys._getframe(1)
        local_names = {} if declarer.f_locals is declarer.f_globals else dict(declarer.f_locals)

        def declare(function: F) -> F:
            self._agent.add_handler(Handler(function, self._kind, local_names, **options))
            return function

        if callable(first):
            return declare(first)
        if first is not None:
            options["name"] = first
        return declare


class Node:
    """What a worker serves."""

    capacity = 8
    max_waiting: int | None = None
    lifespan: Lifespan | None = None
    subagents: Sequence[Self | str] = ()

    def __init__(self, label: str | None, version: str, server: str | None, api_key: str | None) -> None:
        self.node_id = self.name = checked_name(label, "a node's label")
        if not isinstance(version, str) or not re.match(VERSION_PATTERN, version):
            raise AtfgraphError(f'{version!r} cannot be a version: use text such as "1.2.0".', code="bad_name")
        self.version = version
        self.server = server
        self.api_key = api_key
        self.handlers: dict[str, Handler] = {}
        self._declarations: list[targets.Declarations] = []
        self.guardrails: dict[str, Guardrail] = {}
        self.skill = _Declare(self, "skill")
        self.traversal = _Declare(self, "traversal")

    def __repr__(self) -> str:
        return f"Agent({self.node_id!r}, version={self.version!r})"

    def team(self) -> Iterator[Self]:
        """Yield this agent and every agent below it, each once."""
        return Brief.members(self)

    def add_handler(self, handler: Handler) -> None:
        if handler.name in self.handlers:
            raise AtfgraphError(
                f'Node "{self.node_id}" already has a capability "{handler.name}". Give one of them name=.',
                code="bad_name",
            )
        self.handlers[handler.name] = handler
        self._declarations.append(targets.declare(self.target_for(handler.name), handler))

    def handler_for(self, target: str) -> Handler:
        name = target.partition(".")[2]
        if handler := self.handlers.get(name):
            return handler
        near = difflib.get_close_matches(name, self.handlers, 1)
        hint = f' Did you mean "{near[0]}"?' if near else ""
        raise NotFound(f'Node "{self.node_id}" has no capability "{name}".{hint}', code="unknown_target")

    def target_for(self, target: str) -> str:
        return targets.in_full(target, self.node_id)

    @cached_property
    def client(self) -> Client:
        """What calls made outside a handler go through."""
        return Client(self.server, self.api_key)

    def guardrail(self, name: Any = None, phase: Phase = "output", description: str = "") -> Any:
        """Register a function as a guardrail, which capabilities then name in `guardrails=`."""

        def declare(check: F) -> F:
            label = name if isinstance(name, str) else check.__name__
            self.add_guardrail(Guardrail(label, check, phase, description or inspect.getdoc(check) or ""))
            return check

        return declare(name) if callable(name) else declare

    def add_guardrail(self, guardrail: Guardrail) -> Guardrail:
        if self.guardrails.setdefault(guardrail.name, guardrail) is not guardrail:
            raise AtfgraphError(f'Node "{self.node_id}" already has a guardrail "{guardrail.name}".', code="bad_name")
        return guardrail

    def guardrails_of(self, handler: Handler) -> list[Guardrail]:
        """Names are looked up late, as a guardrail may be defined below the capability that names it."""
        return [each if isinstance(each, Guardrail) else self._guardrail(handler, each) for each in handler.guardrails]

    def _guardrail(self, handler: Handler, named: str | Callable[..., Any]) -> Guardrail:
        if isinstance(named, str) and named in self.guardrails:
            return self.guardrails[named]
        if same := [each for each in self.guardrails.values() if each.check is named]:
            if len(same) > 1:
                raise AtfgraphError(
                    f"{handler.name} lists a function that is registered as several guardrails. List their names.",
                    code="unknown_guardrail",
                )
            return same[0]
        near = difflib.get_close_matches(str(named), self.guardrails, 1)
        hint = f'Did you mean "{near[0]}"?' if near else "Register it with @app.guardrail."
        raise AtfgraphError(f"{handler.name} names an unknown guardrail, {named!r}. {hint}", code="unknown_guardrail")

    def definitions(self) -> list[Definition]:
        """Describe the capabilities, and so find at start-up whatever is wrong with them."""
        for handler in self.handlers.values():
            self.guardrails_of(handler)
        return [handler.definition() for handler in self.handlers.values()]
