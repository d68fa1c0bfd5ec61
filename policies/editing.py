"""Add, list and remove policies, and read the audit log."""

from typing import Any, cast

import msgspec
from django.db import transaction

from atfgraph.errors import NotFound
from atfgraph.wire import policies as wire
from atfgraph.wire.fields import Done, Nothing
from policies import review
from policies.models import AccessPolicy, AuditEntry, RatePolicy
from policies.models.audit import Facts
from policies.principal import Principal
from policies.validation import validated_save


def shown(policy: AccessPolicy | RatePolicy) -> Any:
    if isinstance(policy, RatePolicy):
        return msgspec.convert(policy, wire.RatePolicy, from_attributes=True)
    schema = msgspec.json.decode(policy.input_schema) if policy.input_schema.strip() else None
    return wire.AccessPolicy(policy.name, cast(wire.Effect, policy.effect), policy.caller, policy.target, schema)


def facts_of(policy: AccessPolicy | RatePolicy) -> Facts:
    return msgspec.structs.asdict(shown(policy))


@transaction.atomic
def add_policy(principal: Principal, request: wire.AccessPolicy | wire.RatePolicy) -> Any:
    fields = msgspec.structs.asdict(request)
    policy: AccessPolicy | RatePolicy
    if isinstance(request, wire.RatePolicy):
        policy = RatePolicy(**fields)
    else:
        schema = "" if request.input_schema is None else msgspec.json.encode(request.input_schema).decode()
        policy = AccessPolicy(**fields | {"input_schema": schema})
    existing = type(policy).objects.filter(name=request.name).first()
    if existing is None or shown(existing) != request:  # The same again is a repeated request.
        validated_save(policy)
        AuditEntry.write_facts(principal.caller, "policy.added", facts_of(policy))
    return request


def list_policies(principal: Principal, request: Nothing) -> wire.Policies:
    access, rates = list(AccessPolicy.objects.all()), list(RatePolicy.objects.all())
    return wire.Policies([*map(shown, access)], [*map(shown, rates)], review.warnings([*access, *rates]))


@transaction.atomic
def remove_policy(principal: Principal, request: wire.PolicyRequest) -> Done:
    policy = (
        AccessPolicy.objects.filter(name=request.name).first() or RatePolicy.objects.filter(name=request.name).first()
    )
    if policy is None:
        raise NotFound(f'There is no policy named "{request.name}".')
    AuditEntry.write_facts(principal.caller, "policy.removed", facts_of(policy))
    policy.delete()
    return Done()


def list_audit(principal: Principal, request: wire.ListAudit) -> wire.AuditLog:
    entries = AuditEntry.objects.order_by("-id")
    found = list((entries if request.cursor is None else entries.filter(id__lt=request.cursor))[: request.limit + 1])
    items = msgspec.convert(found[: request.limit], list[wire.AuditEntry], from_attributes=True)
    return wire.AuditLog(items, items[-1].id if len(found) > request.limit else None)
