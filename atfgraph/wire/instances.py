"""Turn a Pydantic instance into JSON values, without importing Pydantic."""

import re
from functools import lru_cache
from typing import Any

# Most classes have no set, and read each field by the name that they write. They need no second pass.
_SAME_ALIAS = re.compile(r"'validation_alias': ('[^']*'), 'serialization_alias': \1")
_IRREGULAR = re.compile(r"'type': '(frozen)?set'|'(validation|serialization)_alias'|'validate_by_alias': False")


def is_instance(value: Any) -> bool:
    return hasattr(value, "model_dump") and not isinstance(value, type)


def dump(instance: Any, *, as_input: bool = False) -> Any:
    """Sets come out sorted, since their order differs in each process and a replay must make the same calls.

    `as_input` gives the form that the instance's own class reads, not the one that it shows.
    """
    dumped = instance.model_dump(mode="json", by_alias=True, round_trip=as_input)
    return _mended(instance, dumped, as_input) if _is_irregular(type(instance)) else dumped  # type: ignore[arg-type]


@lru_cache(maxsize=1024)
def _is_irregular(kind: type) -> bool:
    schema = repr(getattr(kind, "__pydantic_core_schema__", None))
    return bool(_IRREGULAR.search(_SAME_ALIAS.sub("", schema)))


def _mended(value: Any, dumped: Any, as_input: bool) -> Any:
    """Go through a value beside its dump. Where a serialiser of the user's has changed the shape, that stands."""
    if not isinstance(dumped, list | dict):
        return dumped
    if getattr(value, "__pydantic_root_model__", False):
        return _mended(value.root, dumped, as_input)
    if isinstance(dumped, dict) and (fields := getattr(type(value), "__pydantic_fields__", None)):
        shown = {field.serialization_alias or name: name for name, field in fields.items()}
        mended = {}
        for key, each in dumped.items():
            if name := shown.get(key):
                mended[_read_as(value, name) if as_input else key] = _mended(getattr(value, name), each, as_input)
            else:
                mended[key] = each
        return mended
    if isinstance(dumped, dict) and isinstance(value, dict) and len(value) == len(dumped):
        return {key: _mended(part, dumped[key], as_input) for part, key in zip(value.values(), dumped, strict=True)}
    if isinstance(dumped, list) and isinstance(value, list | tuple | set | frozenset) and len(value) == len(dumped):
        items = [_mended(part, each, as_input) for part, each in zip(value, dumped, strict=True)]
        return items if isinstance(value, list | tuple) else sorted(items, key=repr)
    return dumped


def _read_as(instance: Any, name: str) -> str:
    if not getattr(instance, "model_config", {}).get("validate_by_alias", True):
        return name
    alias = type(instance).__pydantic_fields__[name].validation_alias
    return next((each for each in getattr(alias, "choices", [alias]) if isinstance(each, str)), name)
