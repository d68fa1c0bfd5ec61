"""Sign a browser in to the Console from a one-time link."""

import secrets
from datetime import timedelta
from typing import Any, cast

from django.contrib import auth
from django.contrib.auth.models import Group, User
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils import timezone
from django.utils.http import url_has_allowed_host_and_scheme
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_GET

from atfgraph.wire import access
from atfgraph.wire.fields import Nothing
from policies.callers import KEY_USER, principal_of_user
from policies.models import ApiKey, SignInLink
from policies.models.key import digest_of
from policies.principal import Principal

LINK_LIFETIME = timedelta(hours=1)


def create_sign_in_link(principal: Principal, request: Nothing) -> access.SignInLink:
    assert principal.key_id is not None
    now = timezone.now()
    SignInLink.objects.filter(expires_at__lt=now).delete()
    token = secrets.token_urlsafe(24)
    link = SignInLink.objects.create(digest=digest_of(token), key_id=principal.key_id, expires_at=now + LINK_LIFETIME)
    return access.SignInLink(reverse("sign-in-link", args=[token]), link.expires_at)


@require_GET
@never_cache
def use_link(request: HttpRequest, token: str) -> HttpResponse:
    with transaction.atomic():
        link = (
            SignInLink.objects.select_for_update()
            .filter(digest=digest_of(token), expires_at__gt=timezone.now(), key__in=ApiKey.objects.working())
            .first()
        )
        if link:
            auth.login(request, _user_for(link.key))
            link.delete()
    if not request.user.is_authenticated:
        return render(request, "registration/link_spent.html", status=403)
    destination = request.GET.get("next", "")
    return redirect(destination if url_has_allowed_host_and_scheme(destination, None) else "/runs/")


def _user_for(key: ApiKey) -> User:
    """One user for each key, so that a browser's access ends with the key that let it in."""
    user, _ = User.objects.get_or_create(
        username=f"{KEY_USER}{key.pk}", defaults={"first_name": key.name, "password": "!"}
    )
    user.groups.add(Group.objects.get_or_create(name=key.role)[0])
    return user


def principal_in_admin(user: Any) -> Principal | None:
    """Kept on the user, who lasts for one request: the admin asks dozens of times for each page."""
    if not hasattr(user, "principal"):
        user.principal = principal_of_user(user)
    return cast(Principal | None, user.principal)


def is_admin(user: Any) -> bool:
    principal = principal_in_admin(user)
    return principal is not None and principal.role == "admin"
