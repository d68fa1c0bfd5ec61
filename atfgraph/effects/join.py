"""A join, made of children in a handler and of runs elsewhere."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Sequence
from contextvars import Context
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from atfgraph.attempt.attempt import Attempt
from atfgraph.attempt.effect import Effect, perform
from atfgraph.attempt.reads import Read
from atfgraph.client import Client
from atfgraph.effects.child import ChildCall, Ended, Skipped
from atfgraph.effects.wait import Wait
from atfgraph.errors import APIError, BudgetExceeded, ConflictError
from atfgraph.handle import HOLD_SECONDS, until_finished
from atfgraph.joins.policy import BadJoin, JoinPolicy
from atfgraph.joins.race import Race
from atfgraph.targets import resolve
from atfgraph.wire import operations as ops
from atfgraph.wire import payload
from atfgraph.wire.ids import new_id
from atfgraph.wire.joins import Joined, JoinFailed, Outcome, OutcomeStatus
from atfgraph.wire.steps import Cancel, GetStep, Step, StepError, Submit
from atfgraph.wording import first_line


class Call(NamedTuple):
    target: str
    input: Any = None
    version: str | None = None

    @classmethod
    def of(cls, given: Any, node: str) -> "Call":
        """`node` is the one that makes the call."""
        match [given] if isinstance(given, str) else given:
            case [target, *rest] if len(rest) <= 2 and (isinstance(target, str) or callable(target)):
                return cls(resolve(target, node)[0], *rest)
        raise BadJoin(
            f"A join makes its calls itself, so each is (target, input), not this {type(given).__name__}. "
            "To wait for calls that you make, use asyncio.gather."
        )


class _Verdict(msgspec.Struct):
    """What a retry keeps of a join that succeeded. Results are read from the children again."""

    outcomes: list[tuple[OutcomeStatus, str | None, StepError | None]]
    failure: StepError | None = None
    generation: str = ""


def _in_brief(outcome: Outcome) -> tuple[OutcomeStatus, str | None, StepError | None]:
    error = outcome.error
    if error and outcome.status == "failed" and outcome.step_id:  # The child keeps the whole of it.
        error = StepError(error.code, error.message[:300])
    return outcome.status, outcome.step_id, error


async def join(
    attempt: Attempt | None,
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
    if attempt:
        failure = await _of_children(attempt, calls, outcomes, policy, at_once, timeout)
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
        Submit(call.target, payload.write(call.input or {}, "input"), call.version, request_id=new_id())
        for call in calls
    ]

    async def start(place: int) -> Step:
        first = client.channel().request(ops.SUBMIT, replace(requests[place], wait=HOLD_SECONDS))
        return await until_finished(client.channel(), first, None, {})

    async def cancel(place: int, why: str) -> Step | None:
        return await client.handle((await client.request(ops.SUBMIT, requests[place])).id).cancel(why)

    race = Race(policy, outcomes, start)
    return await _conclude(
        race, await race.run(at_once, None if timeout is None else asyncio.sleep(timeout)), outcomes, policy, cancel
    )


class Join(Effect):
    """Only names a join. Its calls are the handler's own, so the tape keeps its winners as it does any race's."""

    def __init__(self, attempt: Attempt, policy: JoinPolicy, members: list[ChildCall]) -> None:
        super().__init__(
            attempt, "join", str(policy), str(policy).encode(), *(each.content.encode() for each in members)
        )
        self.members = members
        self.timer_name = attempt.generation  # A retry that found the timer of the attempt before would have no time.

    def begin(self) -> None:
        self.finish()


class _Pause(Effect):
    is_optional = True

    def begin(self) -> None:
        self.finish()


async def _of_children(
    attempt: Attempt,
    calls: Sequence[Call],
    outcomes: list[Outcome],
    policy: JoinPolicy,
    at_once: int,
    timeout: float | None,
) -> StepError | None:
    members = [ChildCall(attempt, *call) for call in calls]
    await perform(named := Join(attempt, policy, members))
    for member in members:
        member.request.join = f"{policy} #{named.content[:4]}{named.occurrence}"
    record = attempt.stored.records.get(named.key)
    if record and (kept := msgspec.json.decode(record.value, type=_Verdict)).generation != attempt.generation:
        await asyncio.gather(*map(_restore, members, outcomes, kept.outcomes))
        return kept.failure

    async def cancel(place: int, why: str) -> Step | None:
        async def cancelled() -> Step:
            child = await member.submit(0)
            return await attempt.host.channel.request(ops.CANCEL, Cancel(child.id, reason=why, **attempt.authority))

        if not (member := members[place]).id:  # The join was decided before it could start.
            return None
        step: Step = await perform(Read(attempt, "cancel", member.key, cancelled, lambda: Step))
        return step

    timer = None
    if timeout is not None:  # A durable one, so that it is the server's clock that counts.
        timer = Wait(attempt, "sleep", timeout, named.timer_name)
        timer.is_wait = timer.is_durable = False

    async def start(place: int) -> Ended:
        if place >= at_once:  # The outcomes that have come already go first, as they may make it needless.
            await perform(_Pause(attempt, "pause", ""))
        ended: Ended = await perform(members[place])
        return ended

    race = Race(policy, outcomes, start)
    with contextlib.nullcontext() if named.scope else attempt.scheduler.declared_idle():
        losers = await race.run(at_once, perform(timer) if timer else None)
    failure = await _conclude(race, losers, outcomes, policy, cancel)
    if not (failure or record):  # After a retry, a join that failed runs again.
        verdict = payload.encode(_Verdict(list(map(_in_brief, outcomes)), None, attempt.generation), "join's outcome")
        Context().run(lambda: attempt.save(named.key, "join", verdict).add_done_callback(asyncio.Future.exception))
    return failure


async def _restore(
    member: ChildCall, outcome: Outcome, kept: tuple[OutcomeStatus, str | None, StepError | None]
) -> None:
    attempt, (outcome.status, outcome.step_id, outcome.error) = member.attempt, kept
    if outcome.status == "completed":
        step: Ended = await perform(member)
        outcome.step_id, outcome.result = step.id, step.result
    elif outcome.status != "skipped":
        await perform(Skipped(member))
    if outcome.status == "failed" and outcome.step_id:
        request = GetStep(outcome.step_id, **attempt.authority)
        read = Read(
            attempt, "error", outcome.step_id, lambda: attempt.host.channel.request(ops.GET_STEP, request), lambda: Step
        )
        with contextlib.suppress(APIError):  # It may belong to an earlier run.
            outcome.error = (await perform(read)).error


async def _conclude(
    race: Race,
    losers: list[int],
    outcomes: list[Outcome],
    policy: JoinPolicy,
    cancel: Callable[[int, str], Awaitable[Step | None]],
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
        if step is None:
            outcome.status, outcome.error = "skipped", None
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
