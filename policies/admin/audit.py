"""The audit log, to read and search."""

from django.contrib import admin

from policies.admin.base import BY_TIME, History, filter_by
from policies.models import AuditEntry

_ACTIONS = (
    *("call.denied", "call.rate_limited", "request.denied"),
    *(f"key.{verb}" for verb in ("created", "changed", "revoked")),
    *(f"{noun}.{verb}" for noun in ("policy", "user", "schedule") for verb in ("added", "changed", "removed")),
    "user.password_changed",
    *("runs.cancelled", "runs.retried", "runs.erased", "session.erased"),
    *("target.paused", "target.resumed", "steps.moved", "wake_url.set", "wake_url.removed"),
)


@admin.register(AuditEntry)
class AuditAdmin(History):
    list_display = ["at", "actor", "action", "subject", "count", "detail"]
    list_filter = [filter_by("action", _ACTIONS), BY_TIME]
    search_fields = ["actor", "action", "subject", "detail"]
    ordering = ["-id"]
