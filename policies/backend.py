"""Tell Django who a user is and what they may do in the admin, which their role alone decides."""

from typing import Any

from django.contrib.auth.backends import ModelBackend
from django.http import HttpRequest

from policies.callers import has_account
from policies.sign_in import is_admin
from policies.slowing import Try


class RoleBackend(ModelBackend):
    def authenticate(
        self, request: HttpRequest | None, username: str | None = None, password: str | None = None, **kwargs: Any
    ) -> Any:
        """Every form that takes a password comes through here, and shows the error that a slowed try raises."""
        attempt = Try(username or "", request.META.get("REMOTE_ADDR", "") if request else "")
        attempt.begin()
        user = super().authenticate(request, username, password, **kwargs)
        if user is None or not has_account(user):
            return None
        attempt.succeeded()
        return user

    def has_perm(self, user_obj: Any, perm: str, obj: Any = None) -> bool:
        return is_admin(user_obj)

    def has_module_perms(self, user_obj: Any, app_label: str) -> bool:
        return is_admin(user_obj)
