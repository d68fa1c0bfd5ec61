"""Who may call what, and how often."""

from datetime import datetime
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from atfgraph.wire.access import KeyName
from atfgraph.wire.fields import Position, Reply, Request, Text, Version, json_field

Effect = Literal["allow", "deny"]


class AccessPolicy(Request, omit_defaults=False):
    """Deny beats allow, and no match denies. With `input_schema`, the rule covers only inputs that fit it."""

    name: KeyName
    effect: Effect
    caller: Text
    target: Text
    input_schema: dict[str, Any] | None = None


class RatePolicy(Request, omit_defaults=False):
    """`rate` calls in each `per` seconds for each caller, or with `shared` for all of them together."""

    name: KeyName
    rate: Annotated[float, Meta(gt=0, le=1e9)]
    per: Annotated[float, Meta(gt=0, le=1e8)] = 1
    burst: Annotated[int, Meta(ge=1, le=10**9)] | None = None  # How many may come at once; by default, `rate`.
    caller: Text = "*"
    target: Text = "*"
    shared: bool = False


class Policies(Reply):
    access: list[AccessPolicy]
    rates: list[RatePolicy]


class PolicyRequest(Request):
    name: KeyName


class CheckPolicy(Request):
    """Ask what would happen to a call, without making it."""

    caller: Text
    target: Text
    input: msgspec.Raw = json_field(b"{}")
    version: Version | None = None


class Verdict(Reply):
    allowed: bool
    rule: str | None  # The rule that decided, if any did.
    reason: str
    rate_policies: list[str] = []


class AuditEntry(Reply):
    id: int
    at: datetime
    actor: str
    action: str
    subject: str
    detail: str


class AuditLog(Reply):
    items: list[AuditEntry]
    next_cursor: int | None = None


class ListAudit(Request):
    cursor: Position | None = None
    limit: Annotated[int, Meta(ge=1, le=1000)] = 100
