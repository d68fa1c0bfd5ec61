"""Hide the fields that a capability's schemas mark as secret."""

import contextlib
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import msgspec

from atfgraph.errors import InvalidPayload
from atfgraph.wire import marks, payload
from atfgraph.wire.nodes import Definition
from atfgraph.wire.schemas import Schema, alternatives, listed, named
from atfgraph.wire.steps import StepError

_SHORTEST_SCRUBBED = 4  # Shorter text turns up by chance, and masking it there would give it away.
_decode_exactly = msgspec.json.Decoder(float_hook=lambda text: msgspec.Raw(text)).decode


def is_marked(schema: Schema) -> bool:
    return schema.get("writeOnly") is True or schema.get("format") == "password"


class _Marked:
    """One schema, which knows which of its parts lead to a secret."""

    def __init__(self, root: Schema) -> None:
        self.root = root
        self._leads: dict[int, bool] = {}

    def leads_to_secret(self, schema: Any) -> bool:
        if not isinstance(schema, dict):
            return False
        if id(schema) not in self._leads:
            seen, pending = dict[int, Schema](), [schema]
            while pending:
                for each in alternatives(pending.pop(), self.root):
                    if id(each) not in seen:
                        seen[id(each)] = each
                        pending += [*named(each, "properties").values(), *_other_members(each), *_items(each)]
            self._leads[id(schema)] = any(map(is_marked, seen.values()))
        return self._leads[id(schema)]

    def hide(self, value: Any, schemas: list[Any], cover: Callable[[Any], Any]) -> Any:
        """Of a union, every choice counts. So does what fits none: a misspelt key may hold the secret."""
        if value is None or not any(map(self.leads_to_secret, schemas)):
            return value
        choices = [each for schema in schemas for each in alternatives(schema, self.root)]
        if any(map(is_marked, choices)):
            return cover(value)
        if isinstance(value, dict):
            return {key: self._hide_member(key, each, choices, cover) for key, each in value.items()}
        if isinstance(value, list) and (arrays := [each for each in choices if _items(each)]):
            return [self.hide(item, [_item(each, n) for each in arrays], cover) for n, item in enumerate(value)]
        is_misplaced = all(each.get("type") in (None, "object", "array", "null") for each in choices)
        return cover(value) if is_misplaced else value

    def _hide_member(self, key: str, value: Any, choices: list[Schema], cover: Callable[[Any], Any]) -> Any:
        schemas = []
        for each in choices:
            properties = named(each, "properties")
            schemas += [properties[key]] if key in properties else _other_members(each)
        return self.hide(value, schemas, cover) if schemas else cover(value)


def _other_members(schema: Schema) -> list[Any]:
    rest = schema.get("additionalProperties", False)
    return [*named(schema, "patternProperties").values(), *([] if rest is False else [rest])]


def _items(schema: Schema) -> list[Any]:
    return [*listed(schema, "prefixItems"), *([schema["items"]] if "items" in schema else [])]


def _item(schema: Schema, place: int) -> Any:
    fixed = listed(schema, "prefixItems")
    return fixed[place] if place < len(fixed) else schema.get("items")


class Places:
    """Where any of these schemas has a secret. It is false if none has."""

    def __init__(self, schemas: Iterable[Schema] = ()) -> None:
        distinct = {msgspec.json.encode(each): each for each in schemas}.values()
        self._schemas = [each for each in map(_Marked, distinct) if each.leads_to_secret(each.root)]

    def __bool__(self) -> bool:
        return bool(self._schemas)

    def hide(self, value: Any, cover: Callable[[Any], Any] = lambda _: marks.MASK) -> Any:
        for schema in self._schemas:
            value = schema.hide(value, [schema.root], cover)
        return value

    def shown(self, stored: msgspec.Raw | bytes) -> msgspec.Raw:
        """Return a payload as any read shows it: with no marks, and with no secret of its own or of the schemas."""
        if not (self._schemas or marks.is_marked(stored)):
            return msgspec.Raw(stored)
        text = marks.masked(bytes(stored))
        if self._schemas:
            try:
                text = msgspec.json.encode(self.hide(_decode_exactly(text)))
            except (msgspec.DecodeError, RecursionError):
                text = msgspec.json.encode(marks.MASK)
        return msgspec.Raw(text)

    def hides_any(self, stored: msgspec.Raw) -> bool:
        return marks.has_secret(bytes(stored)) or bool(self and self._found_in(stored))

    def scrubbed(self, error: StepError, input: msgspec.Raw) -> StepError:
        """An exception often quotes what it was given."""
        message, traceback, details = self._scrubber(input)([error.message, error.traceback, error.details])
        if error.details and "cause" in error.details:  # It decides who may read the error, and callers choose secrets.
            details["cause"] = error.details["cause"]
        return StepError(error.code, message[:20_000], error.retryable, traceback and traceback[:50_000], details)

    def _scrubber(self, stored: msgspec.Raw) -> Callable[[Any], Any]:
        """Return what masks this payload's secrets wherever the text in another value quotes them."""
        texts = {
            text for text in _texts([self._found_in(stored), _marked_in(stored)]) if len(text) >= _SHORTEST_SCRUBBED
        }
        spellings = sorted(texts | {repr(text)[1:-1] for text in texts}, key=len, reverse=True)

        def scrub(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: scrub(each) for key, each in value.items()}
            if isinstance(value, list):
                return list(map(scrub, value))
            for spelling in spellings if isinstance(value, str) else ():
                value = value.replace(spelling, marks.MASK)
            return value

        return scrub

    def _found_in(self, stored: msgspec.Raw) -> list[Any]:
        found: list[Any] = []
        with contextlib.suppress(InvalidPayload, RecursionError):
            self.hide(payload.decode(stored), found.append)
        return found


def _marked_in(stored: msgspec.Raw) -> list[Any]:
    found: list[Any] = []

    def note(members: dict[str, Any]) -> None:
        if (secret := marks.opened(members)) is not members:
            found.append(secret)

    if marks.has_secret(text := bytes(stored)):
        with contextlib.suppress(ValueError, RecursionError):
            json.loads(text, object_hook=note)
    return found


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts(each)
    elif value is not None and not isinstance(value, bool):
        yield str(value)


NOWHERE = Places()


class Secrets(NamedTuple):
    """Those of one target."""

    input: Places = NOWHERE
    result: Places = NOWHERE

    @classmethod
    def of(cls, definitions: Sequence[Definition]) -> Self:
        return cls(
            Places(each.input_schema for each in definitions), Places(each.output_schema for each in definitions)
        )

    def of_event(self, type: str) -> Places:
        return self.input if type == "queued" else self.result if type == "completed" else NOWHERE


NO_SECRETS = Secrets()
