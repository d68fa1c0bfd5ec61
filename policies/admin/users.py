"""Give people a way in to the Console, and a role."""

from typing import Any

from django import forms
from django.contrib import admin
from django.contrib.auth.admin import UserAdmin
from django.contrib.auth.models import Group, User
from django.http import HttpRequest

from policies.admin.audited import Audited
from policies.admin.base import actor, titled
from policies.models import AuditEntry
from policies.sign_in import CONSOLE_ROLES, KEY_USER, principal_of_user

admin.site.unregister([Group, User])  # The groups are the roles, which are fixed.


@admin.register(User)
class PeopleAdmin(Audited, UserAdmin):  # type: ignore[type-arg]
    list_display = ["username", "role", "is_active", "last_login"]
    list_filter = [("groups", titled(admin.RelatedFieldListFilter, "role")), "is_active"]
    filter_horizontal = ()
    fieldsets = [(None, {"fields": ["username", "password", "email", "groups", "is_superuser", "is_active"]})]
    add_fieldsets = ((None, {"fields": ["username", "password1", "password2", "groups"]}),)

    def role(self, user: User) -> str:
        principal = principal_of_user(user)
        return principal.role if principal else "no access"

    def get_queryset(self, request: HttpRequest) -> Any:
        return super().get_queryset(request).exclude(username__startswith=KEY_USER)

    def formfield_for_manytomany(self, db_field: Any, request: HttpRequest, **kwargs: Any) -> Any:
        return forms.ModelMultipleChoiceField(
            Group.objects.filter(name__in=CONSOLE_ROLES).order_by("name"),
            widget=forms.CheckboxSelectMultiple,
            required=False,
            label="Role",
            help_text="A viewer sees everything, an operator also acts on runs, and an admin also has these pages.",
        )

    def audit(self, actor: str, action: str, row: Any) -> None:
        AuditEntry.write(actor, f"user.{action}", row.username, self.role(row))

    def log_change(self, request: HttpRequest, obj: Any, message: Any) -> Any:
        if request.path.endswith("/password/"):  # That form is saved without `save_related`.
            AuditEntry.write(actor(request), "user.changed", obj.username, "new password")
        return super().log_change(request, obj, message)
