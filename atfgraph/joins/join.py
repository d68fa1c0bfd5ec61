"""A join, made of children in a handler and of runs elsewhere."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from atfgraph.client import Client
from atfgraph.context import running
from atfgraph.errors import APIError, BudgetExceeded, ConflictError, JoinFailed
from atfgraph.handle import HOLD_SECONDS, until_finished
from atfgraph.joins.outcomes import Joined, Outcome, OutcomeStatus
from atfgraph.joins.policy import BadJoin, JoinPolicy
from atfgraph.joins.race import Race
from atfgraph.runtime.children import call_child, child_request
from atfgraph.runtime.execution import Execution
from atfgraph.runtime.waits import wait, wait_request
from atfgraph.wire import operations as ops
from atfgraph.wire import payload
from atfgraph.wire.ids import new_id
from atfgraph.wire.steps import Cancel, GetStep, Step, StepError, Submit
from atfgraph.wording import first_line


class Call(NamedTuple):
    target: str
    input: Any = None
    version: str | None = None

    @classmethod
    def of(cls, given: Any) -> "Call":
        match given:
            case str():
                return cls(given)
            case [str(target), *rest] if len(rest) <= 2:
                return cls(target, *rest)
        raise BadJoin(
            f"A join makes its calls itself, so each is (target, input), not this {type(given).__name__}. "
            "To wait for calls that you make, use asyncio.gather."
        )


class _Verdict(msgspec.Struct):
    """What is recorded of a join. Results are not: they are read from the children again."""

    outcomes: list[tuple[OutcomeStatus, str | None, StepError | None]]
    failure: StepError | None


def _in_brief(outcome: Outcome) -> tuple[OutcomeStatus, str | None, StepError | None]:
    error = outcome.error
    if error and outcome.status == "failed" and outcome.step_id:  # The child keeps the whole of it.
        error = StepError(error.code, error.message[:300])
    return outcome.status, outcome.step_id, error


async def join(
    client: Callable[[], Client],
    calls: Sequence[Call],
    policy: JoinPolicy,
    max_concurrent: int | None,
    timeout: float | None,
) -> Joined:
    policy.check(len(calls))
    if max_concurrent is not None and max_concurrent < 1:
        raise BadJoin("max_concurrent must be at least 1.")
    outcomes, at_once = [Outcome(call.target) for call in calls], min(max_concurrent or len(calls), len(calls))
    if not calls:
        return Joined([])
    if execution := running.get():
        failure = await _of_children(execution, calls, outcomes, policy, at_once, timeout)
    else:
        failure = await _of_runs(client(), calls, outcomes, policy, at_once, timeout)
    if failure:
        raise JoinFailed(failure.message, code=failure.code, outcomes=outcomes)
    return Joined(outcomes)


async def _of_runs(
    client: Client,
    calls: Sequence[Call],
    outcomes: list[Outcome],
    policy: JoinPolicy,
    at_once: int,
    timeout: float | None,
) -> StepError | None:
    requests = [
        Submit(call.target, payload.encode(call.input or {}, "input"), call.version, request_id=new_id())
        for call in calls
    ]

    async def start(place: int) -> Step:
        first = client.channel().request(ops.SUBMIT, replace(requests[place], wait=HOLD_SECONDS))
        return await until_finished(client.channel(), first, None, {})

    async def cancel(place: int, why: str) -> Step:
        return await client.handle((await client.request(ops.SUBMIT, requests[place])).id).cancel(why)

    race = Race(policy, outcomes, start)
    return await _conclude(
        race, await race.run(at_once, None if timeout is None else asyncio.sleep(timeout)), outcomes, policy, cancel
    )


async def _of_children(
    execution: Execution,
    calls: Sequence[Call],
    outcomes: list[Outcome],
    policy: JoinPolicy,
    at_once: int,
    timeout: float | None,
) -> StepError | None:
    journal, channel = execution.journal, execution.host.channel
    requests = [child_request(execution, *call) for call in calls]
    key = journal.key(b"join", str(policy).encode(), *(request.key.encode() for request in requests))
    # A durable timer, so that the join can be parked. Its name lasts for one generation: a retry that found the timer
    # of the attempt before would have no time at all.
    timer_name = journal.records.get(name_key := f"{key}:timer") or payload.encode(new_id(), "name")
    timer = None if timeout is None else wait_request(execution, "sleep", timeout, payload.decode(timer_name))
    for request in requests:
        request.join = f"{policy} #{key.lstrip('~')[:4]}{key.rpartition('.')[2]}"

    async def cancel(place: int, why: str) -> Step:
        child = await execution.write(ops.SUBMIT_CHILD, replace(requests[place], wait=0))
        return await channel.request(ops.CANCEL, Cancel(child.id, reason=why, **execution.authority))

    async def decide() -> msgspec.Raw:
        if timer:
            execution.save_unawaited(name_key, timer_name)
        race = Race(policy, outcomes, lambda place: call_child(execution, requests[place]))
        losers = await race.run(at_once, wait(execution, timer, stops_clock=False) if timer else None)
        failure = await _conclude(race, losers, outcomes, policy, cancel)
        verdict = payload.encode(_Verdict(list(map(_in_brief, outcomes)), failure), "join's outcome")
        await execution.save(key, "outcome" if failure else "join", verdict)  # After a retry, a failed join runs again.
        return verdict

    if key not in journal.records and key not in journal.given_up:
        try:
            return msgspec.json.decode(await execution.recorded(key, None, decide), type=_Verdict).failure
        except asyncio.CancelledError:
            execution.give_up(key)
            raise
    accounted = [(request.target, request.key) for request in requests] + ([("sleep", timer.key)] if timer else [])
    journal.skip({each for _, each in accounted})
    if execution.expectations:
        execution.expectations.waive(accounted)
    if key in journal.given_up:
        await execution.give_up_again(key)
    verdict = msgspec.json.decode(journal.records[key], type=_Verdict)

    async def restore(place: int) -> None:
        outcome = outcomes[place]
        outcome.status, outcome.step_id, outcome.error = verdict.outcomes[place]
        if outcome.status == "completed":
            first = execution.write(ops.SUBMIT_CHILD, replace(requests[place], wait=HOLD_SECONDS))
            step = await until_finished(channel, first, None, execution.authority)
            outcome.step_id, outcome.result = step.id, step.result
        elif outcome.status == "failed" and outcome.step_id:
            with contextlib.suppress(APIError):  # It may belong to an earlier run.
                outcome.error = (
                    await channel.request(ops.GET_STEP, GetStep(outcome.step_id, **execution.authority))
                ).error

    journal.ask()
    try:
        await asyncio.gather(*map(restore, range(len(calls))))
        if turn := journal.turn(key):
            await turn
    finally:
        journal.withdraw()
    return verdict.failure


async def _conclude(
    race: Race,
    losers: list[int],
    outcomes: list[Outcome],
    policy: JoinPolicy,
    cancel: Callable[[int, str], Awaitable[Step]],
) -> StepError | None:
    """Cancel the calls that are still running, and return why the join failed, if it did."""
    needed = policy.needed(len(outcomes))

    def successes() -> int:
        return sum(each.status == "completed" for each in outcomes)

    def is_met() -> bool:
        return successes() >= needed and not race.over_budget

    why = f"its join ({policy}) " + (
        "ran out of time." if race.timed_out else "no longer needed it." if is_met() else "had failed."
    )
    dropped = StepError("timed_out" if race.timed_out else "cancelled", f"Cancelled, as {why}")
    first = next((each for each in outcomes if each.error), None)

    async def drop(place: int) -> None:
        outcome = outcomes[place]
        outcome.status, outcome.error = "timed_out" if race.timed_out else "cancelled", dropped
        try:
            step = await cancel(place, why)
        except ConflictError:
            raise
        except APIError:  # One that was refused needs no cancelling.
            return
        outcome.step_id = step.id
        # A parent that was parked, or had no worker, hears of its deadline and of what ended before it all at once.
        if step.status != "cancelled" and not race.is_certain:
            race.count(outcome, step)

    await asyncio.gather(*map(drop, losers))
    if is_met():
        return None
    message = f"The join ({policy}) needed {needed} of {len(outcomes)} calls to succeed, and {successes()} did"
    message += " before its timeout." if race.timed_out else "."
    if (first := race.over_budget or first) and first.error:
        message += f" {first.target} ended with {first.error.code}: {first_line(first.error.message, 500)}"
    return StepError(BudgetExceeded.code if race.over_budget else JoinFailed.code, message)
