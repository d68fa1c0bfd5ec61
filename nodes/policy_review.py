"""Point out names in a policy that nothing has. They may be meant for what is yet to come, so they are not refused."""

import contextlib
import difflib
from collections.abc import Iterator
from typing import Any

import msgspec
from django.dispatch import receiver

from atfgraph.errors import AccessDenied, NotFound
from nodes.callers import caller_named
from nodes.registry import Registry
from policies.keywords import fields_in
from policies.models import AccessPolicy
from policies.models.policy import Policy
from policies.patterns import CALLERS, globs_in, matcher
from policies.review import reviewing


@receiver(reviewing)
def unknown_names(policies: list[Policy], **_: Any) -> dict[str, str]:
    registry = Registry()
    registry.reload()
    return {policy.name: " ".join(doubts) for policy in policies if (doubts := list(_doubts(policy, registry)))}


def _doubts(policy: Policy, registry: Registry) -> Iterator[str]:
    for caller in filter(CALLERS.has, globs_in(policy.caller)):
        try:
            with contextlib.suppress(AccessDenied):
                caller_named(caller)
        except NotFound as error:
            yield error.message
    for glob in globs_in(policy.target):
        if glob != "*" and not glob.startswith("memory:") and not any(registry.routes(glob)):
            yield f'No registered target matches "{glob}".'
    if isinstance(policy, AccessPolicy) and policy.input_schema.strip() and "memory:" not in policy.target:
        is_covered = matcher(policy.target)
        schemas = [route.definition.input_schema for route in registry.routes() if is_covered(route.target)]
        if schemas and all("properties" in each and not each.get("additionalProperties") for each in schemas):
            known = {name for each in schemas for name in each["properties"]}
            for name in sorted(fields_in(msgspec.json.decode(policy.input_schema)) - known):
                near = "".join(f' Did you mean "{each}"?' for each in difflib.get_close_matches(name, known, 1))
                yield f'None of its targets takes "{name}".{near}'
