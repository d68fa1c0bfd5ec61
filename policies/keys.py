"""Create, list and revoke API keys."""

from datetime import UTC
from typing import Any

from django.db import transaction
from django.utils import timezone

from atfgraph.errors import NotFound
from atfgraph.wire.access import CreateKey, Key, KeyRequest, Keys, NewKey
from atfgraph.wire.fields import Nothing
from policies.models import ApiKey, AuditEntry
from policies.models.audit import Facts
from policies.principal import Principal
from policies.validation import validated_save


def _shown(key: ApiKey) -> dict[str, Any]:
    return {name: getattr(key, name) for name in Key.__struct_fields__}


def facts_of(key: ApiKey) -> Facts:
    expiry = f"{key.expires_at.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC" if key.expires_at else "never"
    return {"name": key.name, "role": key.role, "nodes": ", ".join(key.nodes), "expires": expiry}


@transaction.atomic
def create_key(principal: Principal, request: CreateKey) -> NewKey:
    key = ApiKey(name=request.name, role=request.role, nodes=request.nodes, expires_at=request.expires_at)
    secret = key.mint()
    validated_save(key)
    AuditEntry.write_facts(principal.caller, "key.created", facts_of(key))
    return NewKey(**_shown(key), key=secret)


def list_keys(principal: Principal, request: Nothing) -> Keys:
    return Keys([Key(**_shown(key)) for key in ApiKey.objects.all()])


@transaction.atomic
def revoke_key(principal: Principal, request: KeyRequest) -> Key:
    key = ApiKey.objects.filter(name=request.name).last()
    if key is None:
        raise NotFound(f'There is no key named "{request.name}".')
    if key.revoked_at is None:
        key.revoked_at = timezone.now()
        key.save()
        AuditEntry.write_facts(principal.caller, "key.revoked", facts_of(key))
    return Key(**_shown(key))
