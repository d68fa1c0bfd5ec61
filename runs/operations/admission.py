"""The one way in for a new step: policies, the target, earlier runs, budgets and rates, in that order."""

import asyncio
from collections.abc import Awaitable

import msgspec

from atfgraph.errors import AccessDenied, APIError
from atfgraph.wire import payload
from atfgraph.wire.policies import Verdict
from atfgraph.wire.steps import Step
from nodes.registry import Route
from policies.models.audit import Refusal
from policies.rulebook import Allowance, Standing
from runs.engine.creating import NewChild, NewStep
from runs.engine.payloads import INLINE_BYTES
from runs.engine.service import Service
from runs.engine.spending import Spend
from runs.operations.refusals import note_refusal


def admit(step: NewStep, version: str | None) -> Awaitable[Step]:
    service = step.service
    payload.require_object(step.input)
    route = service.registry.find(step.target, version)
    above = step.grant.lineage if isinstance(step, NewChild) else None
    if (
        route
        and service.rules.standing(step.caller, step.target).is_clear
        and not (above and (above.budgets or above.priors))
    ):
        step.follow(route)
        return service.engine.apply(step)
    return _admit_with_care(step, version)


async def _admit_with_care(step: NewStep, version: str | None) -> Step:
    service = step.service
    if existing_id := await step.existing_id():
        # A repeated request gets its first answer, whatever has changed since, and is not counted again.
        await step.answer_with(existing_id)
    else:
        route = await permitted_route(service, step.caller, step.target, version, step.input)
        step.follow(route)
        if not (isinstance(step, NewChild) and step.grant.lineage.priors and await step.consult_priors()):
            if isinstance(step, NewChild) and step.grant.lineage.budgets:
                await service.engine.apply(Spend(service, step.grant, step.key, step.target, is_model_call=False))
            if allowances := service.rules.standing(step.caller, step.target).allowances:
                if isinstance(step, NewChild):
                    step.hold_for_rate()
                else:
                    await _pass_rates(step, allowances)
        service.engine.apply(step)
    answer: Step = await step.future
    return answer


async def _pass_rates(root: NewStep, allowances: list[Allowance]) -> None:
    try:
        await root.service.rates.admit_root(root.caller, root.target, allowances)
    except APIError as error:
        if error.code == "rate_limited":
            note_refusal(root.service, Refusal(root.caller, "call.rate_limited", root.target, error.message))
        raise


async def permitted_route(service: Service, caller: str, target: str, version: str | None, input: msgspec.Raw) -> Route:
    route, verdict = await judge_call(service, caller, target, version, input)
    require(service, caller, target, verdict)
    assert route is not None
    return route


async def judge_call(
    service: Service, caller: str, target: str, version: str | None, input: msgspec.Raw
) -> tuple[Route | None, Verdict]:
    """Only a caller that may call a target is told that it does not exist."""
    route = service.registry.find(target, version)
    if route is None:
        await service.pulse.beat()  # It may have registered a moment ago, on another server.
        route = service.registry.find(target, version)
    standing = service.rules.standing(caller, target)
    if route is None and standing.may_call:
        raise service.registry.unknown(target, version, lambda each: service.rules.standing(caller, each).may_call)
    return route, await judge(standing, route, input)


async def judge(standing: Standing, route: Route | None, input: msgspec.Raw) -> Verdict:
    def verdict() -> Verdict:
        return standing.judge(lambda: payload.decode(input), route.definition.input_schema if route else {})

    return verdict() if standing.is_allowed or len(input) <= INLINE_BYTES else await asyncio.to_thread(verdict)


def require(service: Service, caller: str, target: str, verdict: Verdict) -> None:
    if not verdict.allowed:
        note_refusal(service, Refusal(caller, "call.denied", target, verdict.reason))
        raise AccessDenied(verdict.reason)
