"""Filters for the Console's templates."""

import functools
from datetime import UTC, datetime
from typing import Any

from django import template
from django.utils.html import format_html
from django.utils.safestring import SafeString, mark_safe

from atfgraph.wire.usage import ModelUsage
from atfgraph.wording import dollars, duration, first_line
from runs.models import QueueEntry

register = template.Library()
register.filter("until", duration)
register.filter(dollars)
register.filter(first_line)


@register.filter
@functools.lru_cache(maxsize=64)
def state(name: str) -> SafeString:
    """Always a shape and a word as well as a colour."""
    return format_html('<span class="state is-{}">{}</span>', name, name.replace("_", " "))


@register.filter
def moment(at: datetime | None) -> SafeString:
    """The browser rewrites it in its own time zone."""
    if at is None:
        return SafeString()
    at = at.astimezone(UTC)
    return mark_safe(f'<time datetime="{at.isoformat(timespec="milliseconds")}">{at:%b %d, %H:%M:%S} UTC</time>')


@register.filter
def count(number: Any) -> str:
    return "unknown" if number is None else f"{number:,}"


@register.filter
def tokens(usage: ModelUsage) -> str:
    """A plus says that those of some calls are unknown."""
    return count(usage.total_tokens) + ("+" if usage.unmetered_calls else "")


@register.filter
def brief(target: str, room: int = 26) -> str:
    """A long target gives up the end of its node's name first, since its capability tells it from its neighbours."""
    node, dot, capability = target.partition(".")
    return f"{node[:10]}…{capability}" if dot and len(target) > room and len(node) > 12 else target


@register.simple_tag
def approvals_due() -> int:
    return QueueEntry.objects.filter(hold="approval")[:100].count()


@register.filter
def node_of(target: str) -> str:
    return target.partition(".")[0]


@register.filter
def pairs(labels: dict[str, str]) -> list[tuple[str, str]]:
    """In a template, `labels.items` would be the label of that name."""
    return list(labels.items())
