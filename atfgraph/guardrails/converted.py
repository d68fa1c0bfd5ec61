"""See a handler's validated input as JSON again, with the values that the handler will get."""

import dataclasses
from collections import deque
from collections.abc import Mapping
from decimal import Decimal
from itertools import chain, repeat
from typing import Any

from pydantic import AliasChoices, AliasPath, BaseModel, RootModel
from pydantic.fields import FieldInfo

from atfgraph.errors import InvalidPayload
from atfgraph.guardrails.values import Fields
from atfgraph.wire import payload


def as_json(value: Any, sent: Any) -> Any:
    """`sent` is what the value was made from. No serialiser of a class has a say, as it could hide a field."""
    if hasattr(type(value), "get_secret_value"):
        return as_json(value.get_secret_value(), sent)
    if isinstance(value, RootModel):
        return as_json(value.root, sent)
    members = sent if isinstance(sent, dict) else {}
    if isinstance(value, BaseModel) or dataclasses.is_dataclass(type(value)):
        return _fields_of(value, members)
    if isinstance(value, Mapping):
        keys = payload.builtin(dict.fromkeys(value), str_keys=True)
        return {key: as_json(each, members.get(key)) for key, each in zip(keys, value.values(), strict=True)}
    if isinstance(value, list | tuple | set | frozenset | deque):
        return list(map(as_json, value, chain(sent if isinstance(sent, list) else (), repeat(None))))
    if isinstance(value, Decimal):
        payload.write(float(value), "input")  # No bound would refuse NaN.
        return value
    if value is None or type(value) in (str, int, bool):
        return value
    try:
        return payload.decode(payload.write(value, "input"))
    except InvalidPayload:
        if isinstance(value, float):
            raise
        return sent  # A validator has made an object that has no JSON form.


def _fields_of(value: Any, sent: dict[str, Any]) -> Fields:
    """A field that was left to its default stays out."""
    declared: dict[str, FieldInfo | None] = getattr(type(value), "__pydantic_fields__", None) or {}
    if isinstance(value, BaseModel):
        given, extra = value.model_fields_set, value.model_extra or {}
    else:
        given, extra = set(), {}
        declared = {each.name: declared.get(each.name) for each in dataclasses.fields(value)}
    fields = Fields(as_json(extra, sent))
    for name, field in declared.items():
        alias = field.validation_alias if field else None
        choices = alias.choices if isinstance(alias, AliasChoices) else [alias]
        names = [*(each for each in choices if isinstance(each, str)), name]
        sources = [sent[each] for each in names if each in sent]
        paths = [each for each in choices if isinstance(each, AliasPath)]
        # The sender can mark any field as unset, so what was sent counts too.
        if sources or name in given or any(each.path[0] in sent for each in paths):
            fields[names[0]] = found = as_json(getattr(value, name), sources[0] if sources else None)
            fields.by_other_name |= dict.fromkeys(names[1:], found)
    return fields
