"""Rules on who may call what, and how often."""

from typing import Any

import msgspec
from django.core.exceptions import ValidationError
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.db.models.signals import post_delete, post_save

from policies import keywords
from policies.conditions import validator_for
from policies.models.key import valid_name
from policies.models.revision import Revision
from policies.patterns import CALLERS, TARGETS


def valid_callers(text: str) -> None:
    if fault := CALLERS.fault_in(text):
        raise ValidationError(fault)


def valid_targets(text: str) -> None:
    if fault := TARGETS.fault_in(text):
        raise ValidationError(fault)


def valid_condition(text: str) -> None:
    if not text.strip():
        return
    try:
        validator_for(schema := msgspec.json.decode(text, type=dict))
        fault = keywords.fault_in(schema)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        fault = f"This is not a JSON Schema: {error}"
    if fault:
        raise ValidationError(fault)


def _between(least: float, most: int) -> list[Any]:
    message = f"It must be from {least:,} to {most:,}."
    return [MinValueValidator(least, message), MaxValueValidator(most, message)]


class Policy(models.Model):
    name = models.CharField(max_length=100, unique=True, validators=[valid_name])
    caller = models.CharField(
        max_length=255, default="*", validators=[valid_callers], help_text="Such as key:shop, node:*"
    )
    target = models.CharField(
        max_length=255, default="*", validators=[valid_targets], help_text="Such as fares.*, trip.plan"
    )

    class Meta:
        abstract = True
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name

    def clean(self) -> None:
        other = RatePolicy if isinstance(self, AccessPolicy) else AccessPolicy
        if other.objects.filter(name=self.name).exists():
            taken = f"That is the name of one of the {other._meta.verbose_name_plural}."
            raise ValidationError({"name": ValidationError(taken, "unique")})


class AccessPolicy(Policy):
    effect = models.CharField(max_length=5, choices=[("allow", "allow"), ("deny", "deny")])
    input_schema = models.TextField(
        blank=True,
        validators=[valid_condition],
        help_text="A JSON Schema. The rule then covers only inputs that fit it. Such as "
        '{"properties": {"amount": {"maximum": 100}}, "required": ["amount"]}',
    )

    class Meta(Policy.Meta):
        abstract = False
        verbose_name_plural = "access policies"


class RatePolicy(Policy):
    rate = models.FloatField(validators=_between(0.001, 10**9), help_text="Calls in each period.")
    per = models.FloatField(default=1, validators=_between(0.001, 10**8), help_text="The period, in seconds.")
    burst = models.IntegerField(
        null=True, blank=True, validators=_between(1, 10**9), help_text="How many may come at once; else the rate."
    )
    shared = models.BooleanField(default=False, help_text="One allowance for all callers, not one for each.")

    class Meta(Policy.Meta):
        abstract = False
        verbose_name_plural = "rate policies"


def _changed(**_: Any) -> None:
    Revision.bump("policies")


for model in (AccessPolicy, RatePolicy):
    post_save.connect(_changed, model)
    post_delete.connect(_changed, model)
