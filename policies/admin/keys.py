"""Create, change and revoke API keys."""

from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse

from atfgraph.wire.access import KeyRequest
from policies.admin.audited import Audited
from policies.keys import facts_of, revoke_key
from policies.models import ApiKey
from policies.models.audit import Facts
from policies.sign_in import principal_in_admin

_HELP = {
    "name": "Policies know this key as key:NAME.",
    "role": "An operator acts on all runs, a viewer sees them, a caller has only its own, and a worker serves nodes.",
    "nodes": "For a worker key, the labels that it may serve, with commas between them.",
}


class ByRevocation(admin.SimpleListFilter):
    title, parameter_name = "status", "revoked"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [("no", "not revoked"), ("yes", "revoked")]

    def queryset(self, request: HttpRequest, queryset: Any) -> Any:
        return queryset.filter(revoked_at__isnull=self.value() == "no") if self.value() else queryset


@admin.register(ApiKey)
class KeyAdmin(Audited):
    noun, added = "key", "created"
    list_display = ["name", "role", "nodes", "status", "last_used_at", "expires_at", "created_at"]
    list_filter = ["role", ByRevocation]
    search_fields = ["name", "nodes"]
    fields = ["name", "role", "nodes", "expires_at"]
    actions = ["revoke"]

    def facts(self, row: Any) -> Facts:
        return facts_of(row)

    def get_form(self, request: HttpRequest, obj: Any = None, change: bool = False, **kwargs: Any) -> Any:
        return super().get_form(request, obj, change, help_texts=_HELP, **kwargs)

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> list[str]:
        """Open links keep the rights that their key had as they opened, so other rights take another key."""
        return ["name", "role", "nodes"] if obj else []

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return not (obj and obj.revoked_at) and super().has_change_permission(request, obj)

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        if change:
            obj.save(update_fields=["expires_at"])  # Not revoked_at, which someone may have set meanwhile.
        else:
            obj.secret = obj.mint()
            obj.save()

    def response_add(self, request: HttpRequest, obj: Any, post_url_continue: str | None = None) -> HttpResponse:
        """In this reply, not in a message, which would put the secret in a cookie or the session."""
        context = self.admin_site.each_context(request) | {"title": f"The key {obj.name} is ready", "key": obj}
        return TemplateResponse(request, "admin/new_key.html", context)

    @admin.action(description="Revoke the selected keys", permissions=["change"])
    def revoke(self, request: HttpRequest, keys: QuerySet[ApiKey]) -> None:
        principal = principal_in_admin(request.user)
        assert principal is not None
        names = [revoke_key(principal, KeyRequest(key.name)).name for key in keys.filter(revoked_at=None)]
        self.message_user(request, f"Revoked {', '.join(names)}." if names else "Those were already revoked.")
