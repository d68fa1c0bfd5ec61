"""Find the target that a function was declared as, so that a call can name it by the function."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from weakref import WeakValueDictionary

from atfgraph import hints
from atfgraph.callables import name_of
from atfgraph.errors import AtfgraphError
from atfgraph.handler import Handler

Target = str | Callable[..., Any]


class Declarations(dict[str, Handler]):
    """The targets of one function. Its nodes keep this alive."""


_declarations = WeakValueDictionary[tuple[int, int], Declarations]()


def declare(target: str, handler: Handler) -> Declarations:
    found = _declarations.setdefault(_identity(handler.function), Declarations())
    found[target] = handler
    return found


def in_full(target: str, node: str) -> str:
    return target if "." in target else f"{node}.{target}"


def resolve(target: Target, node: str | None = None, returns: Any = None) -> tuple[str, Any]:
    """Return the target as text, and the type that it `returns`, which by default is its handler's hint."""
    if isinstance(target, str):
        return target if node is None else in_full(target, node), returns
    name, handler = _declared(target, node)
    return name, handler.signature.returns if returns is None else returns


def result_reader(target: str, returns: Any) -> hints.Read:
    return hints.reader(returns, f"result of {target}")


def keywords_for(target: Target, node: str, args: Sequence[Any], keywords: dict[str, Any]) -> dict[str, Any]:
    """Give arguments the names that they would have in a direct call."""
    name, handler = (target, None) if isinstance(target, str) else _declared(target, node)
    named = dict(zip(handler.positional_names if handler else (), args, strict=False))
    if len(named) < len(args) or named.keys() & keywords.keys():
        raise AtfgraphError(f"Give the input of {name} by keyword, and each value once.", code="bad_option")
    return named | keywords


def _declared(target: Callable[..., Any], node: str | None) -> tuple[str, Handler]:
    """Of several nodes that declare one function, the caller's own `node` is meant."""
    found = next((each for layer in _layers(target) if (each := _declarations.get(_identity(layer)))), None)
    if found is None:
        raise AtfgraphError(
            f'{name_of(target)} is not a handler. Declare it with @app.skill, or give a target such as "node.name".',
            code="bad_option",
        )
    names = [name for name in found if name.partition(".")[0] == node] or list(found)
    if len(names) > 1:
        raise AtfgraphError(
            f"{name_of(target)} is declared as {' and '.join(names)}. Give one of those as the target, with returns=.",
            code="bad_option",
        )
    return names[0], found[names[0]]


def _layers(function: Any) -> Iterator[Any]:
    """A decorator may have been put above `@app.skill`."""
    while function is not None:
        yield function
        function = getattr(function, "__wrapped__", None)


def _identity(function: Any) -> tuple[int, int]:
    """A method is a new object each time that it is looked up."""
    return (id(function.__func__), id(function.__self__)) if inspect.ismethod(function) else (id(function), 0)
