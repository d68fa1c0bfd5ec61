"""Find out what a key or a user may do at this moment."""

from typing import cast

from django.contrib.auth.models import AnonymousUser, User

from atfgraph.errors import AccessDenied, NotFound
from atfgraph.wire.access import Role
from policies.keyring import principal_of
from policies.models import Account, ApiKey
from policies.principal import Principal

CONSOLE_ROLES = ("admin", "operator", "viewer")
KEY_USER = "key:"  # No name that a person can be given has a colon.


def has_account(user: User) -> bool:
    return Account.objects.filter(user=user).exists()


def role_of(user: User) -> Role | None:
    """A superuser, as `createsuperuser` makes, is an admin until they are given a role."""
    roles = {"admin"} if user.is_superuser else set(user.groups.values_list("name", flat=True))
    return cast(Role | None, next((role for role in CONSOLE_ROLES if role in roles), None))


def principal_of_user(user: User | AnonymousUser) -> Principal | None:
    """Return None for anyone who may not use the Console."""
    if not (isinstance(user, User) and user.is_active and has_account(user)):
        return None
    if user.username.startswith(KEY_USER):
        key = ApiKey.objects.working().filter(pk=user.username.removeprefix(KEY_USER)).first()
        return principal_of(key) if key else None
    role = role_of(user)
    return Principal(f"user:{user.username}", role) if role else None


def principal_named(caller: str) -> Principal:
    """For `key:NAME` or `user:NAME`. Raises NotFound if there is none, and AccessDenied if it cannot get in."""
    kind, _, name = caller.partition(":")
    if kind == "key" and (key := ApiKey.objects.filter(name=name).last()):
        if key.status != "working":
            raise AccessDenied(f'The key "{name}" is {key.status}.', code="unauthenticated", status=401)
        return principal_of(key)
    if kind == "user" and (user := User.objects.filter(username=name, account__isnull=False).first()):
        if principal := principal_of_user(user):
            return principal
        problem = "has no role" if user.is_active else "is not active"
        raise AccessDenied(f'The user "{name}" {problem}.', code="unauthenticated", status=401)
    raise NotFound(f'There is no {kind} named "{name}".')
