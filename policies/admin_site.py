"""The admin site, which is for the admin role and shares the Console's sign-in."""

import functools
from collections.abc import Callable
from typing import Any

from django.contrib import admin
from django.contrib.auth.views import redirect_to_login
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse

from atfgraph.errors import AccessDenied
from policies.accounts import acting
from policies.models.audit import AuditEntry, Refusal
from policies.sign_in import is_admin, principal_in_admin

SECTIONS = {"policies": "Access", "auth": "People", "nodes": "Automation", "runs": "History"}


class ConsoleAdminSite(admin.AdminSite):
    site_title = "atfgraph"
    index_title = "Admin"

    def has_permission(self, request: HttpRequest) -> bool:
        return is_admin(request.user)

    def admin_view(self, view: Callable[..., Any], cacheable: bool = False) -> Any:
        @functools.wraps(view)
        def as_its_user(request: HttpRequest, *arguments: Any, **options: Any) -> Any:
            principal = principal_in_admin(request.user)
            assert principal is not None
            token = acting.set(principal.caller)
            try:
                return view(request, *arguments, **options)
            finally:
                acting.reset(token)

        return super().admin_view(as_its_user, cacheable)

    def each_context(self, request: HttpRequest) -> dict[str, Any]:
        return super().each_context(request) | {"principal": principal_in_admin(request.user), "section": "admin"}

    def login(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        principal = principal_in_admin(request.user)
        if principal is None:
            return redirect_to_login(request.GET.get("next", reverse("admin:index")))
        if principal.role == "admin":
            return redirect("admin:index")
        error = AccessDenied(f"{principal.caller} has the role {principal.role}, and the admin needs admin.")
        AuditEntry.count_refusals({Refusal(principal.caller, "request.denied", "admin", error.message): 1})
        return render(request, "refused.html", {"error": error, "principal": principal}, status=403)

    def get_app_list(self, request: HttpRequest, app_label: str | None = None) -> list[Any]:
        apps = {app["app_label"]: app for app in super().get_app_list(request, app_label)}
        return [apps[label] for label in SECTIONS if label in apps]
