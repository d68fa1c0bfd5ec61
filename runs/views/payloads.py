"""Show JSON of any size: only its beginning is read, and it is parsed only to hide its secrets."""

import re
from dataclasses import dataclass
from html import escape
from typing import Any

from django.db.models import BinaryField, F, Func, Q, QuerySet, Value
from django.urls import reverse
from django.utils.safestring import SafeString, mark_safe

from atfgraph.wire.secrets import NOWHERE, Places, Secrets
from runs.engine.payloads import is_reference
from runs.models import Event

MOST_BYTES, _MOST_LINES, _MOST_INDENTS = 20_000, 300, 24
_TOKEN = re.compile(r'("(?:[^"\\]|\\.?)*"?)(\s*:)?|[\[{]\s*[\]}]|[\[\]{},]|[^\s\[\]{},"]+')


def beginning(column: str, length: int) -> Any:
    return Func(F(column), Value(1), Value(length), function="substr", output_field=BinaryField())


@dataclass
class Payload:
    """`url` serves the whole of it. One that is stored apart is not read until its preview is on the page."""

    stored: bytes | memoryview
    url: str = ""
    secrets: Places = NOWHERE

    def __post_init__(self) -> None:
        self.body = bytes(self.stored)
        self.is_apart, self.is_cut = is_reference(self.body), len(self.body) > MOST_BYTES
        if not self.is_apart:
            self.body = bytes(self.secrets.shown(self.body))

    @property
    def glimpse(self) -> str:
        return "A large value" if self.is_apart else self.body[:240].decode(errors="ignore")

    @property
    def in_brief(self) -> str:
        """Without JSON's punctuation, for where there is room for only a few words."""
        words = (
            token[1] or token[0]
            for token in _TOKEN.finditer(self.glimpse)
            if token[0][0] not in "[]{}" and not token[2]
        )
        text = "".join(", " if word == "," else word.strip('"') for word in words)
        return "" if self.is_apart or text == "null" else text

    def markup(self) -> SafeString:
        pieces, depth, lines = [], 0, 0
        for token in _TOKEN.finditer(self.body[:MOST_BYTES].decode(errors="ignore")):
            text = token[0]
            if token[2]:
                pieces.append(f'<span class="name">{escape(token[1])}</span>: ')
            elif text in "[]{},":
                depth += (text in "[{") - (text in "]}")
                line_break = "\n" + "  " * min(depth, _MOST_INDENTS)
                pieces.append(line_break + text if text in "]}" else text + line_break)
                if (lines := lines + 1) > _MOST_LINES:
                    self.is_cut = True
                    break
            else:
                pieces.append(f'<span class="{"text" if token[1] else "value"}">{escape(text)}</span>')
        return mark_safe("".join(pieces))


def payload_of(event: Event, secrets: Secrets) -> Payload:
    url = reverse("runs:event", args=[event.step_id, event.sequence])
    return Payload(event.body or b"null", url, secrets.of_event(event.type))


def inputs_and_results(step_ids: list[str]) -> QuerySet[Event]:
    return Event.objects.filter(Q(sequence=1) | Q(type="completed"), step_id__in=step_ids)
