"""Secrets that stand for a caller. Only their digests are stored."""

import hashlib
import re
import secrets
from datetime import datetime
from typing import Any, get_args

from django.contrib.postgres.fields import ArrayField
from django.core.exceptions import ValidationError
from django.core.validators import RegexValidator
from django.db import models, transaction
from django.utils import timezone

from atfgraph.wire.access import KEY_NAME_PATTERN, Role
from atfgraph.wire.fields import NAME_PATTERN
from policies.models.revision import Revision

ROLES = [(role, role) for role in get_args(Role)]
valid_name = RegexValidator(KEY_NAME_PATTERN, "Use letters, digits and _ . @ -, starting with a letter or digit.")


def valid_labels(labels: list[str]) -> None:
    for label in labels:
        if not re.match(NAME_PATTERN, label):
            raise ValidationError(
                f'No node can be called "{label}". A label has only letters, digits, _ and -, and does not start '
                "with a digit. Give each node by itself, with no glob."
            )


def valid_expiry(at: datetime) -> None:
    if at <= timezone.now():
        raise ValidationError("That time has passed. Choose a later one, or revoke a key to end it now.")
    if at.year >= 9999:  # PostgreSQL would store a later year in UTC, which Python could not read back.
        raise ValidationError("That is out of range. For a key that never expires, leave it out.")


def digest_of(secret: str) -> str:
    """A fast hash is enough: the secrets are random, so there is no dictionary to try."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


class KeyQuerySet(models.QuerySet["ApiKey"]):
    def working(self) -> "KeyQuerySet":
        return self.filter(revoked_at=None).exclude(expires_at__lte=timezone.now())


class ApiKey(models.Model):
    """A name can be given to a new key once the old one is revoked. The new key then owns that name's runs."""

    name = models.CharField(max_length=100, validators=[valid_name])
    role = models.CharField(max_length=20, choices=ROLES)
    nodes = ArrayField(models.CharField(max_length=100), default=list, blank=True, validators=[valid_labels])
    digest = models.CharField(max_length=64, unique=True, editable=False)
    created_at = models.DateTimeField(auto_now_add=True)
    expires_at = models.DateTimeField(null=True, blank=True, validators=[valid_expiry])
    last_used_at = models.DateTimeField(null=True, blank=True, editable=False)
    revoked_at = models.DateTimeField(null=True, blank=True, editable=False)

    objects = KeyQuerySet.as_manager()

    class Meta:
        verbose_name = "API key"
        ordering = ["name", "id"]
        constraints = [
            models.UniqueConstraint(fields=["name"], condition=models.Q(revoked_at=None), name="one_live_key_a_name")
        ]

    def __str__(self) -> str:
        return self.name

    @transaction.atomic
    def save(self, *args: Any, **kwargs: Any) -> None:
        super().save(*args, **kwargs)
        Revision.bump("keys")

    def clean(self) -> None:
        if self.pk:  # Only its expiry can change.
            return
        if (self.role == "worker") != bool(self.nodes):
            raise ValidationError(
                {"nodes": "A worker key needs the labels that it serves, and no other role takes any."}
            )
        if ApiKey.objects.filter(name=self.name, revoked_at=None).exists():
            taken = f'There is already a key named "{self.name}". Revoke it, or choose another.'
            raise ValidationError({"name": ValidationError(taken, "unique")})

    @property
    def status(self) -> str:
        has_expired = self.expires_at is not None and self.expires_at <= timezone.now()
        return "revoked" if self.revoked_at else "expired" if has_expired else "working"

    def mint(self) -> str:
        """Give this key a new secret, and return it."""
        secret = f"atfg_{secrets.token_urlsafe(32)}"
        self.digest = digest_of(secret)
        return secret


class SignInLink(models.Model):
    """Signs one browser in to the Console with the role of the key that asked."""

    digest = models.CharField(max_length=64, primary_key=True)
    key = models.ForeignKey(ApiKey, models.CASCADE)
    expires_at = models.DateTimeField()

    def __str__(self) -> str:
        return f"link for {self.key}"
