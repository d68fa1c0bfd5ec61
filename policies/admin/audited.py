"""Write each change that the admin makes to the audit log, in the change's own transaction."""

from typing import Any

from django.db import transaction
from django.http import HttpRequest

from policies.admin.base import ModelAdmin, actor
from policies.models import AuditEntry
from policies.models.audit import Facts


class Audited(ModelAdmin):
    noun: str  # Begins the name of each action.
    added = "added"

    def facts(self, row: Any) -> Facts:
        raise NotImplementedError

    def save_form(self, request: HttpRequest, form: Any, change: bool) -> Any:
        # From the database, as the form has already put its values on its own copy.
        form.before = self.facts(self.model.objects.select_for_update().get(pk=form.instance.pk)) if change else None
        return super().save_form(request, form, change)

    def save_related(self, request: HttpRequest, form: Any, formsets: Any, change: bool) -> None:
        super().save_related(request, form, formsets, change)
        action = f"{self.noun}.{'changed' if change else self.added}"
        AuditEntry.write_facts(actor(request), action, self.facts(form.instance), form.before)

    def delete_model(self, request: HttpRequest, obj: Any) -> None:
        AuditEntry.write_facts(actor(request), f"{self.noun}.removed", self.facts(obj))
        obj.delete()

    @transaction.atomic
    def delete_queryset(self, request: HttpRequest, queryset: Any) -> None:
        for row in queryset:
            self.delete_model(request, row)
