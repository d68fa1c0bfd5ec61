"""Edit access policies and rate policies."""

from typing import Any

from django.contrib import admin, messages
from django.http import HttpRequest, HttpResponse

from policies import review
from policies.admin.audited import Audited
from policies.editing import facts_of
from policies.models import AccessPolicy, RatePolicy
from policies.models.audit import Facts


class PolicyAdmin(Audited):
    noun = "policy"
    search_fields = ["name", "caller", "target"]
    change_list_template = "admin/policy_list.html"

    def facts(self, row: Any) -> Facts:
        return facts_of(row)

    def changelist_view(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        if request.method == "GET":
            for warning in review.warnings(list(self.model.objects.all())).values():
                messages.warning(request, warning)
        return super().changelist_view(request, extra_context)


@admin.register(AccessPolicy)
class AccessPolicyAdmin(PolicyAdmin):
    fields = ["name", "effect", "caller", "target", "input_schema"]
    list_display = ["name", "effect", "caller", "target", "inputs"]
    list_filter = ["effect"]

    def inputs(self, policy: AccessPolicy) -> str:
        return "those that fit its schema" if policy.input_schema.strip() else "all"


@admin.register(RatePolicy)
class RatePolicyAdmin(PolicyAdmin):
    list_display = ["name", "caller", "target", "limit", "burst", "shared"]
    list_filter = ["shared"]

    def limit(self, policy: RatePolicy) -> str:
        return f"{policy.rate:g} in {policy.per:g} s"
