"""The admin's form that explains what would happen to a call, without making it."""

import msgspec
from django import forms
from django.contrib import admin
from django.http import HttpRequest, HttpResponse
from django.views.decorators.http import require_http_methods

from atfgraph.errors import APIError
from atfgraph.wire import operations as ops
from atfgraph.wire.policies import CheckPolicy
from policies.orm import on_page_thread
from runs.operations import Peer, perform
from runs.operations.refusals import check_role
from runs.views.access import console_view
from runs.views.drawing import page
from runs.views.input_form import JsonField
from runs.views.parameters import checked


class CallForm(forms.Form):
    caller = forms.CharField(help_text="Such as key:shop or node:trip")
    target = forms.CharField(help_text="Such as fares.search")
    input = JsonField(is_object=True, required=False, initial="{}")


@require_http_methods(["GET", "POST"])
@console_view
async def try_call(request: HttpRequest, peer: Peer) -> HttpResponse:
    check_role(peer, ops.CHECK_POLICY)
    form, verdict = await on_page_thread(lambda: CallForm(request.POST or None)), None
    if await on_page_thread(form.is_valid):
        try:
            asked = checked(CheckPolicy, {name: form.cleaned_data[name] for name in ("caller", "target")})
            asked.input = form.cleaned_data["input"] or msgspec.Raw(b"{}")
            verdict = await perform(peer, ops.CHECK_POLICY, asked)
        except APIError as error:
            form.add_error(None, error.message)
    context = {"title": "Try this call", "form": form, "verdict": verdict}
    return await page(request, "admin/try_call.html", lambda: admin.site.each_context(request) | context)
