"""Read what a browser sends."""

import re
from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec
from django.http import HttpRequest

from atfgraph.errors import APIError
from atfgraph.wire.fields import ID_PATTERN, Request

Q = TypeVar("Q", bound=Request)

MOST_HELD = 2000


def checked(kind: type[Q], fields: Mapping[str, Any]) -> Q:
    """Hold what a browser sends to the same limits as a request to the API. An empty field is one left out."""
    try:
        given = {name: value for name, value in fields.items() if value not in ("", None)}
        return msgspec.convert(given, kind, strict=False)
    except msgspec.ValidationError as error:
        raise APIError(f"That cannot be used: {error}.") from None


def held_ids(request: HttpRequest) -> list[str]:
    """The rows that someone is reading stay on their page, and so must stay up to date."""
    return [each for each in request.headers.get("X-Held", "").split()[:MOST_HELD] if re.match(ID_PATTERN, each)]


def number_in(values: Mapping[str, Any], name: str) -> int | None:
    text = values.get(name, "")
    return int(text) if text.isdecimal() and len(text) < 18 else None
