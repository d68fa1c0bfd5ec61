"""Give people a way in to the Console, and a role."""

from typing import Any

from django import forms
from django.contrib import admin
from django.contrib.auth.admin import UserAdmin
from django.contrib.auth.forms import UserChangeForm
from django.contrib.auth.models import Group, User
from django.http import HttpRequest

from policies.accounts import facts_of
from policies.admin.audited import Audited
from policies.admin.base import titled
from policies.callers import CONSOLE_ROLES, KEY_USER, principal_of_user, role_of
from policies.models.audit import Facts

admin.site.unregister([Group, User])  # The groups are the roles, which are fixed.


class _RoleField(forms.ModelChoiceField):  # type: ignore[type-arg]
    """One group or none: of several, only the highest would count."""

    def clean(self, value: Any) -> Any:
        return [group] if (group := super().clean(value)) else []


class _PersonForm(UserChangeForm):  # type: ignore[type-arg]
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.initial["groups"] = Group.objects.filter(name=role_of(self.instance) or "").first()


@admin.register(User)
class PeopleAdmin(Audited, UserAdmin):  # type: ignore[type-arg]
    noun = "user"
    form = _PersonForm
    list_display = ["username", "role", "is_active", "last_login"]
    list_filter = [("groups", titled(admin.RelatedFieldListFilter, "role")), "is_active"]
    filter_horizontal = ()
    fieldsets = [(None, {"fields": ["username", "password", "email", "groups", "is_active"]})]
    add_fieldsets = ((None, {"fields": ["username", "password1", "password2", "groups"]}),)

    def role(self, user: User) -> str:
        principal = principal_of_user(user)
        return principal.role if principal else "no access"

    def facts(self, row: Any) -> Facts:
        return facts_of(row)

    def get_queryset(self, request: HttpRequest) -> Any:
        return super().get_queryset(request).filter(account__isnull=False).exclude(username__startswith=KEY_USER)

    def formfield_for_dbfield(self, db_field: Any, request: HttpRequest, **kwargs: Any) -> Any:
        if db_field.name != "groups":
            return super().formfield_for_dbfield(db_field, request, **kwargs)
        return _RoleField(
            Group.objects.filter(name__in=CONSOLE_ROLES).order_by("name"),
            empty_label="no access",
            required=False,
            label="Role",
            help_text="A viewer sees everything, an operator also acts on runs, and an admin also has these pages.",
        )

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        """A superuser would be an admin whatever the form said."""
        obj.is_superuser &= any(group.name == "admin" for group in form.cleaned_data["groups"])
        super().save_model(request, obj, form, change)
