"""Make the fields that were unset when a model was sent unset again."""

import dataclasses
from collections import deque
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, RootModel

from atfgraph.wire.marks import UNSET


def restore_unset(value: Any, sent: Any) -> None:
    """`sent` is the JSON that `value` was read from, with its marks. No field's value changes."""
    if isinstance(value, RootModel):
        restore_unset(value.root, sent)
    elif isinstance(sent, list):
        if isinstance(value, list | tuple | deque) and len(value) == len(sent):
            for pair in zip(value, sent, strict=True):
                restore_unset(*pair)
    elif not isinstance(sent, dict):
        return
    elif isinstance(value, BaseModel):
        unset = sent[UNSET] if isinstance(sent.get(UNSET), list) else []
        for name, field in type(value).model_fields.items():
            key = field.alias if field.alias in sent else name
            if key in unset and not field.is_required():
                value.model_fields_set.discard(name)
            restore_unset(value.__dict__.get(name), sent.get(key))
    elif dataclasses.is_dataclass(value):
        for each in dataclasses.fields(value):
            restore_unset(getattr(value, each.name, None), sent.get(each.name))
    elif isinstance(value, Mapping):
        in_order = sent.values() if len(sent) == len(value) else [None] * len(value)  # For keys that are not text.
        for (key, member), at_its_place in zip(value.items(), in_order, strict=True):
            restore_unset(member, sent.get(key, at_its_place))
