"""Write Python values and exceptions to the tape, and get equal ones back.

Reading imports nothing and calls no constructor of the user's, so what is stored cannot run code.
"""

import base64
import contextlib
import dataclasses
import enum
import math
import re
import sys
from collections.abc import Callable, Iterator
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from types import SimpleNamespace
from typing import Any
from uuid import UUID

import msgspec

_TAG = "$"
_COLLECTIONS: dict[str, type] = {each.__name__: each for each in (tuple, set, frozenset)}
_SCALARS: dict[str, type] = {each.__name__: each for each in (datetime, date, time, timedelta, Decimal, UUID)}
_ERROR_SLOTS = ("errno", "strerror", "filename", "name", "encoding", "object", "start", "end", "reason")
_SECRET_HEADER = re.compile(r"(?i)^(.+-)?(authorization|cookie|api[-_]?key)$|^x-.+-(token|secret)$")


class UnrecordableError(Exception):
    """The value is not data, or its class is not there any more."""


def written(value: Any) -> Any:
    """Return plain JSON values."""
    kind = type(value)
    if value is None or kind in (bool, int) or (kind is float and math.isfinite(value)):
        return value
    if kind is str:
        return (
            value if value.isascii() or _is_text(value) else _tagged("text", _b64(value.encode(errors="surrogatepass")))
        )
    if kind is list:
        return [written(each) for each in value]
    if kind is dict:
        if _TAG not in value and all(type(key) is str and key.isascii() for key in value):
            return {key: written(each) for key, each in value.items()}
        return _tagged("dict", written([list(pair) for pair in value.items()]))
    if kind in (float, bytes):
        return _tagged(kind.__name__, repr(value) if kind is float else _b64(value))
    if _COLLECTIONS.get(kind.__name__) is kind:
        return _tagged(kind.__name__, written(list(value)))
    if _SCALARS.get(kind.__name__) is kind:
        return _tagged(kind.__name__, msgspec.to_builtins(value))
    if isinstance(value, BaseException):
        return _error(value)
    if not _is_data_class(kind):
        raise UnrecordableError(kind.__qualname__)
    return _tagged("instance", _name_of(kind), written(_state_of(value)))


def read(data: Any) -> Any:
    if type(data) is list:
        return [read(each) for each in data]
    if type(data) is not dict:
        return data
    if _TAG not in data:
        return {key: read(each) for key, each in data.items()}
    tag, *parts = data[_TAG]
    if tag in _SCALARS:
        return msgspec.convert(parts[0], _SCALARS[tag])
    if tag in _COLLECTIONS:
        return _COLLECTIONS[tag](read(parts[0]))
    return _READERS[tag](*parts)


def hidden(data: Any, names: re.Pattern[str]) -> Any:
    """Return JSON values with a placeholder for whatever is under one of the names."""
    if isinstance(data, dict):
        return {name: "[hidden]" if names.search(name) else hidden(each, names) for name, each in data.items()}
    return [hidden(each, names) for each in data] if isinstance(data, list | tuple) else data


def _tagged(*parts: Any) -> dict[str, Any]:
    return {_TAG: parts}


def _b64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _is_text(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True


# Instances.


def _is_data_class(kind: type) -> bool:
    return (
        issubclass(kind, enum.Enum | str | msgspec.Struct)
        or dataclasses.is_dataclass(kind)
        or hasattr(kind, "model_construct")
        or (issubclass(kind, tuple) and hasattr(kind, "_fields"))
    )


def _state_of(value: Any) -> list[Any]:
    """What the instance is, with its attributes."""
    if isinstance(value, enum.Enum):
        return [value.value, {}]
    if isinstance(value, str | tuple):
        return [str.__str__(value) if isinstance(value, str) else list(value), getattr(value, "__dict__", {})]
    if hasattr(value, "model_construct"):
        return [sorted(value.model_fields_set), dict(value)]
    names = (
        value.__struct_fields__ if isinstance(value, msgspec.Struct) else [f.name for f in dataclasses.fields(value)]
    )
    return [None, {name: getattr(value, name) for name in names}]


def _instance(name: list[str], state: Any) -> Any:
    kind: Any = _class_named(name, object)
    if kind is None or not _is_data_class(kind):
        raise UnrecordableError(name[1])
    core, attributes = read(state)
    if issubclass(kind, enum.Enum):
        return kind(core)
    if hasattr(kind, "model_construct"):
        return kind.model_construct(set(core), **attributes)
    if issubclass(kind, msgspec.Struct):
        return kind(**attributes)
    base: Any = next((each for each in (str, tuple) if issubclass(kind, each)), None)
    instance = base.__new__(kind, core) if base else object.__new__(kind)
    for attribute, value in attributes.items():
        object.__setattr__(instance, attribute, value)
    return instance


def _name_of(kind: type) -> list[str]:
    return [kind.__module__, kind.__qualname__]


def _class_named(name: list[str], base: type) -> type | None:
    found: Any = sys.modules.get(name[0])
    for part in name[1].split("."):
        found = vars(found).get(part) if hasattr(found, "__dict__") else None
    if not isinstance(found, type):  # It was defined in a function, so the newest of that name is taken.
        found = next((each for each in _subclasses(base) if _name_of(each) == name), None)
    return found if isinstance(found, type) and issubclass(found, base) else None


def _subclasses(base: type) -> Iterator[type]:
    direct: list[type] = type.__subclasses__(base)
    for each in reversed(direct):
        yield each
        yield from _subclasses(each)


# Exceptions.


def _error(error: BaseException) -> Any:
    kinds = [_name_of(each) for each in type(error).__mro__ if issubclass(each, BaseException)]
    slots = {name: value for name in _ERROR_SLOTS if (value := getattr(error, name, None)) is not None}
    attributes = {name: _or_stand_in(value) for name, value in (slots | vars(error)).items()}
    text = _text_of(error)
    args = _findings(error, text) if _is_validation(type(error)) else [_or_stand_in(each) for each in error.args]
    return _tagged("error", kinds, *hidden([args, attributes], _SECRET_HEADER), written(text))


def _is_validation(kind: type) -> bool:
    """Pydantic's error keeps nothing in its arguments or attributes."""
    core = sys.modules.get("pydantic_core")
    return core is not None and issubclass(kind, core.ValidationError)


def _findings(error: Any, text: str) -> list[Any]:
    """An input that the model hides from its errors is not kept."""
    found = error.errors(include_url=False, include_input="input_value=" in text)
    return [error.title, [{name: _or_stand_in(value) for name, value in each.items()} for each in found]]


def _validation_error(kind: Any, title: str, findings: list[Any]) -> BaseException:
    from pydantic_core import PydanticCustomError, PydanticKnownError

    for each in findings:
        with contextlib.suppress(KeyError, TypeError):
            if PydanticKnownError(each["type"], each.get("ctx")).message() == each["msg"]:
                continue
        each["type"] = PydanticCustomError(each["type"], each["msg"], each.get("ctx"))
    is_hidden = not any("input" in each for each in findings)
    error: BaseException = kind.from_exception_data(title, findings, hide_input=is_hidden)
    return error


def _text_of(error: BaseException) -> str:
    with contextlib.suppress(Exception):
        return str(error)
    return ""


def _or_stand_in(value: Any) -> Any:
    """Of something like a response, an exception keeps the numbers, by which handlers tell what went wrong."""
    try:
        return written(value)
    except (UnrecordableError, RecursionError):
        public = {name: each for name, each in getattr(value, "__dict__", {}).items() if not name.startswith("_")}
        return _tagged("numbers", {name: int(each) for name, each in public.items() if isinstance(each, int)})


def _raised(kinds: list[list[str]], args: Any, attributes: Any, text: Any) -> BaseException:
    """A class that would say something else gives way to a subclass, and one that cannot be made to its base."""
    said: str = read(text)
    for name in kinds:
        with contextlib.suppress(Exception):
            kind: Any = _class_named(name, BaseException)
            error = _made(kind, args, attributes)
            if _text_of(error) != said:
                error.args = (said,)
            return error if _text_of(error) == said else _made(_saying(kind, said), args, attributes)
    return Exception(said)


def _made(kind: Any, args: Any, attributes: Any) -> BaseException:
    given = read(args)
    if _is_validation(kind):
        error = _validation_error(kind, *given)
    else:
        error = kind.__new__(kind, *given)
        error.args = tuple(given)
    for attribute, value in attributes.items():
        with contextlib.suppress(UnrecordableError, AttributeError):
            setattr(error, attribute, read(value))
    return error


def _saying(kind: type, text: str) -> type:
    members = {"__module__": kind.__module__, "__qualname__": kind.__qualname__, "__str__": lambda _: text}
    return type(kind.__name__, (kind,), members)


_READERS: dict[str, Callable[..., Any]] = {
    "text": lambda text: base64.b64decode(text).decode(errors="surrogatepass"),
    "bytes": base64.b64decode,
    "float": float,
    "dict": lambda pairs: dict(read(pairs)),
    "instance": _instance,
    "error": _raised,
    "numbers": lambda numbers: SimpleNamespace(**numbers),
}
