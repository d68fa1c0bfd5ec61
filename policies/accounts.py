"""Note each user that this server makes, and each password that it sets, whichever form or command did so."""

from contextvars import ContextVar
from typing import Any

from django.contrib.auth.models import User
from django.db.models.signals import post_save, pre_save
from django.dispatch import receiver

from policies.callers import KEY_USER, role_of
from policies.models import Account, AuditEntry
from policies.models.audit import Facts

COMMAND_LINE = "manage.py"
acting: ContextVar[str] = ContextVar("acting", default=COMMAND_LINE)  # Django's signals do not say who is asking.


def facts_of(user: User) -> Facts:
    return {"name": user.username, "role": role_of(user), "email": user.email, "active": user.is_active}


@receiver(post_save, sender=User)
def _open_account(instance: User, created: bool, **_: Any) -> None:
    if created:
        Account.objects.create(user=instance)
        # The admin writes its own entry, once it has given the role.
        if acting.get() == COMMAND_LINE and not instance.username.startswith(KEY_USER):
            AuditEntry.write_facts(COMMAND_LINE, "user.added", facts_of(instance))


@receiver(pre_save, sender=User)
def _audit_password(instance: User, update_fields: frozenset[str] | None, **_: Any) -> None:
    # Signing in saves single fields: the time, and a stronger hash of the same password.
    if update_fields is None and User.objects.filter(pk=instance.pk).exclude(password=instance.password).exists():
        detail = "" if instance.has_usable_password() else "It was removed."
        AuditEntry.write(acting.get(), "user.password_changed", instance.username, detail)
