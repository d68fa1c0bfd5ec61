"""Find the stored policies that may not do what they say."""

from collections.abc import Iterable
from typing import cast

from django.core.exceptions import ValidationError
from django.dispatch import Signal

from policies.models.policy import Policy
from policies.validation import in_words

# For the apps that know what there is to name. Given `policies`, a receiver returns its doubts by their names.
reviewing = Signal()


def faults(policies: Iterable[Policy]) -> dict[str, str]:
    """Of those that an earlier release accepted, and that stay in force as they were: why they would be refused now."""
    found = {}
    for policy in policies:
        try:
            policy.clean_fields()
        except ValidationError as error:
            found[policy.name] = f'The policy "{policy}" does not do what it says. {in_words(error)}'
    return found


def warnings(policies: list[Policy]) -> dict[str, str]:
    found = faults(policies)
    for _, doubts in reviewing.send(Policy, policies=[each for each in policies if each.name not in found]):
        found |= {name: f'Check the policy "{name}". {doubt}' for name, doubt in cast(dict[str, str], doubts).items()}
    return found
