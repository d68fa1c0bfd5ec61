"""See through partials, methods and callable objects to the function that does the work."""

import functools
import inspect
import types
import typing
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from typing import Any

from atfgraph.errors import AtfgraphError


def source_of(function: Callable[..., Any]) -> Any:
    while isinstance(function, functools.partial):
        function = function.func
    if inspect.isroutine(function) or isinstance(function, type) or hasattr(function, "__wrapped__"):
        return function
    return function.__call__  # type: ignore[operator]


def name_of(function: Callable[..., Any]) -> str:
    """That of a callable object is its class's."""
    while isinstance(function, functools.partial) and not hasattr(function, "__name__"):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__))


def description_of(function: Callable[..., Any]) -> str:
    if isinstance(function, functools.partial) and "__doc__" not in vars(function):
        return description_of(function.func)
    source = source_of(function)
    return inspect.getdoc(source if source is not function and source.__doc__ else function) or ""


def hints_of(function: Callable[..., Any], local_names: Mapping[str, Any]) -> dict[str, Any]:
    source = source_of(function)
    try:
        if isinstance(source, type):
            initialiser = inspect.getattr_static(source, "__init__")
            return typing.get_type_hints(initialiser, None, dict(local_names), include_extras=True) | {"return": source}
        return typing.get_type_hints(source, None, dict(local_names), include_extras=True)
    except (NameError, TypeError) as error:
        raise _unreadable(function, error) from None


def return_hint(function: Callable[..., Any]) -> Any:
    """Return the type of its value once awaited. Its other hints need not be readable."""
    source = source_of(function)
    if isinstance(source, type):
        return source
    hint = getattr(source, "__annotations__", {}).get("return", Any)
    inner = inspect.unwrap(source)
    holder = types.SimpleNamespace(__annotations__={"return": hint})
    try:
        local_names = inspect.getclosurevars(inner).nonlocals if isinstance(hint, str) else {}
        hint = typing.get_type_hints(holder, getattr(inner, "__globals__", {}), local_names, True)["return"]
    except (NameError, TypeError, ValueError) as error:
        raise _unreadable(function, error) from None
    return awaited(hint)


def awaited(hint: Any) -> Any:
    return typing.get_args(hint)[-1] if typing.get_origin(hint) in (Awaitable, Coroutine) else hint


def _unreadable(function: Callable[..., Any], error: Exception) -> AtfgraphError:
    return AtfgraphError(f"The type hints of {name_of(function)} cannot be read: {error}.", code="bad_handler")


def fixed_keywords(function: Callable[..., Any]) -> set[str]:
    return {*function.keywords, *fixed_keywords(function.func)} if isinstance(function, functools.partial) else set()


def open_parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """Leave out what a partial has bound, which a caller may neither see nor replace."""
    try:
        parameters = inspect.signature(function).parameters
    except ValueError as error:
        message = f"The parameters of {name_of(function)} cannot be read: {error}. Wrap it in a function."
        raise AtfgraphError(message, code="bad_handler") from None
    fixed = fixed_keywords(function)
    return [each for each in parameters.values() if each.name not in fixed]
