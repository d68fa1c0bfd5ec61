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

    name: Text
    effect: Effect
    caller: Text  # One or more globs, with commas between them.
    target: Text  # The same.
    input_schema: dict[str, Any] | None = None


class RatePolicy(Request, omit_defaults=False):
    """`rate` calls in each `per` seconds for each caller, or with `shared` for all of them together."""

    name: Text
    rate: float
    per: float = 1
    burst: int | None = None  # How many may come at once; by default, `rate`.
    caller: Text = "*"
    target: Text = "*"
    shared: bool = False


class Policies(Reply):
    access: list[AccessPolicy]
    rates: list[RatePolicy]
    warnings: dict[str, str] = {}  # By name, for those that may not do what they say.


class PolicyRequest(Request):
    name: KeyName


class CheckPolicy(Request):
    """Ask what would happen to a call, without making it."""

    caller: Text
    target: Text
    input: msgspec.Raw = json_field(b"{}")
    version: Version | None = None
    hypothetical: bool = False  # Judge a caller that does not exist yet as if it did, and could start runs.


class Verdict(Reply):
    allowed: bool
    rule: str | None  # The rule that decided, if any did.
    reason: str
    rate_policies: list[str] = []
    code: str | None = None  # Of the error that the call would get.
    note: str | None = (
        None  # What else there is to know, such as what the policies say of a call that stops before them.
    )


class AuditEntry(Reply):
    id: int
    at: datetime
    actor: str
    action: str
    subject: str
    detail: str
    count: int = 1  # Like refusals in one minute share an entry.


class AuditLog(Reply):
    items: list[AuditEntry]
    next_cursor: int | None = None


class ListAudit(Request):
    cursor: Position | None = None
    limit: Annotated[int, Meta(ge=1, le=1000)] = 100
