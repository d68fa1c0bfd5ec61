"""One process's copy of the policies, and the one check that every call goes through."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec

from atfgraph.errors import AccessDenied
from atfgraph.wire.ids import derived_id
from atfgraph.wire.policies import Verdict
from policies.conditions import Fits, UnclearInput, readings, validator_for
from policies.models import AccessPolicy, RatePolicy
from policies.patterns import matcher


@dataclass(frozen=True)
class Rule:
    name: str
    denies: bool
    schema_text: str

    @functools.cached_property
    def fits(self) -> Fits:
        return validator_for(msgspec.json.decode(self.schema_text))


@dataclass(frozen=True, slots=True)
class Allowance:
    """One caller's share of a rate policy."""

    name: str
    bucket: str
    interval_seconds: float
    burst_seconds: float


class Standing:
    """What the policies say of one caller and one target."""

    def __init__(self, caller: str, target: str, rules: list[Rule], allowances: list[Allowance]) -> None:
        self.allowances = allowances
        self._call = f"{caller} may not call {target}"
        outright = [rule for rule in rules if not rule.schema_text]
        self._denied_by = next((rule for rule in outright if rule.denies), None)
        self._allowed_by = next((rule for rule in outright if not rule.denies), None)
        self._conditional = [rule for rule in rules if rule.schema_text and (rule.denies or not self._allowed_by)]
        self.may_call = not self._denied_by and any(not rule.denies for rule in rules)  # With some input.
        self.is_allowed = self.may_call and not self._conditional  # With any input.
        self.is_clear = self.is_allowed and not allowances

    def judge(self, input: Callable[[], Any], input_schema: dict[str, Any]) -> Verdict:
        if self._denied_by:
            return self._refusal(self._denied_by, "denies it")
        if not self.may_call:
            return Verdict(False, None, f"{self._call}: no rule allows it.", code=AccessDenied.code)
        allowed_by = self._allowed_by
        if self._conditional:
            try:
                values = readings(input(), input_schema, "".join(rule.schema_text for rule in self._conditional))
                for rule in self._conditional:
                    if rule.denies and any(map(rule.fits, values)):
                        return self._refusal(rule, "denies it for this input")
                    if not (rule.denies or allowed_by) and all(map(rule.fits, values)):
                        allowed_by = rule
            except UnclearInput as problem:
                return self._refusal(self._conditional[0], f"has a condition on the input, and {problem}")
        if allowed_by is None:
            return self._refusal(
                next(rule for rule in self._conditional if not rule.denies), "allows only other inputs"
            )
        limits = [allowance.name for allowance in self.allowances]
        return Verdict(True, allowed_by.name, f'The rule "{allowed_by.name}" allows it.', limits)

    def _refusal(self, rule: Rule, why: str) -> Verdict:
        return Verdict(False, rule.name, f'{self._call}: the rule "{rule.name}" {why}.', code=AccessDenied.code)


class Rulebook:
    standing: Callable[[str, str], Standing]

    def reload(self) -> None:
        rules = [
            (
                matcher(policy.caller),
                matcher(policy.target),
                Rule(policy.name, policy.effect == "deny", policy.input_schema.strip()),
            )
            for policy in AccessPolicy.objects.all()
        ]
        rates = [(matcher(policy.caller), matcher(policy.target), policy) for policy in RatePolicy.objects.all()]

        @functools.lru_cache(maxsize=100_000)
        def standing(caller: str, target: str) -> Standing:
            return Standing(
                caller,
                target,
                [rule for is_caller, is_target, rule in rules if is_caller(caller) and is_target(target)],
                [
                    _allowance(policy, caller)
                    for is_caller, is_target, policy in rates
                    if is_caller(caller) and is_target(target)
                ],
            )

        self.standing = standing


def _allowance(policy: RatePolicy, caller: str) -> Allowance:
    interval = min(policy.per / policy.rate, 1e8)
    burst = policy.burst or max(1, int(policy.rate))
    bucket = derived_id("rate", str(policy.pk), str(interval), "" if policy.shared else caller)
    return Allowance(policy.name, bucket, interval, min(interval * (burst - 1), 1e9))
