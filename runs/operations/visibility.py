"""Decide which steps a request may see, and how much of each."""

from collections.abc import Iterable
from typing import TypeVar

from msgspec.structs import replace

from atfgraph.errors import AccessDenied
from atfgraph.wire import marks
from atfgraph.wire.fields import NULL
from atfgraph.wire.steps import PathStep, Step, StepError, StepRequest, StepSummary
from runs.engine.grants import Grant
from runs.engine.reading import no_such_step
from runs.operations.leases import find_grant
from runs.operations.peer import Peer

S = TypeVar("S", bound=StepSummary)


def _is_wait(target: str) -> bool:
    return "." not in target


class Sight:
    """A caller sees its own runs, and a worker the children of a step whose lease it holds."""

    def __init__(self, peer: Peer, lease: Grant | None = None, asked_as: str | None = None) -> None:
        """A handler's request is `asked_as` its step, whose `lease` it may have lost. Any key may serve a node."""
        self._lease, self._asked_as = lease, asked_as
        parent = lease if peer.principal.role == "worker" else None
        self._peer, self._parent = peer, parent
        self._caller = f"node:{parent.node}" if parent else peer.principal.caller
        self._open_waiters: set[str] = set()

    async def learn(self, steps: Iterable[StepSummary]) -> None:
        """A wait is as open as the step that waits. Each stays closed until this has read that step."""
        if self._parent or self._peer.principal.sees_all_runs:
            return
        if waiters := {step.parent_id for step in steps if step.parent_id and _is_wait(step.target)}:
            rows = await self._peer.service.steps.rows(list(waiters))
            self._open_waiters.update(row.id for row in rows if self.is_open_call(row.caller, row.target))

    def check(self, step: StepSummary) -> None:
        """Refuse another caller's step just as one that does not exist."""
        principal = self._peer.principal
        if principal.role == "worker":
            may_see = self._parent is not None and step.parent_id == self._parent.step_id
        else:
            may_see = principal.sees_all_runs or step.owner == principal.caller
        if not may_see:
            raise no_such_step(step.id)

    def could_call(self, target: str) -> bool:
        """Where that would depend on the input, the answer is no."""
        peer = self._peer
        return peer.principal.sees_all_runs or peer.service.rules.standing(self._caller, target).is_allowed

    def is_open_call(self, caller: str, target: str) -> bool:
        return caller == self._caller or self.could_call(target)

    def is_open(self, step: StepSummary) -> bool:
        if self._peer.principal.sees_all_runs:
            return True
        if self._parent:
            return step.parent_id == self._parent.step_id
        if _is_wait(step.target):
            return step.parent_id in self._open_waiters
        return self.is_open_call(step.caller, step.target)

    def error(self, error: StepError) -> StepError:
        """A step that fails with its child repeats the child's words, which are no more the caller's to read."""
        cause = (error.details or {}).get("cause")
        targets = map(str, cause.get("targets", ())) if isinstance(cause, dict) else ()
        if not all(_is_wait(each) or self.could_call(each) for each in targets):
            return StepError(error.code, "It failed with a step that this key may not see.", error.retryable)
        return error

    def shown(self, step: S, *, whole: bool = False) -> S:
        """A result's secrets go only to the handler that called the step, or to a caller that asks for it `whole`."""
        step = self._within_rights(step)
        if not isinstance(step, Step) or (self._lease and self._lease.step_id == step.parent_id):
            return step
        secrets = self._peer.service.registry.secrets(step.target).result
        if not (secrets or marks.is_marked(step.result_json)):
            return step
        if not (whole or (self._asked_as and self._asked_as == step.parent_id)):  # A handler must never get a mask.
            return replace(step, result_json=secrets.shown(step.result_json))
        if step.caller != self._caller and secrets.hides_any(step.result_json):
            raise AccessDenied(
                f"The result of step {step.id} holds a secret, which only its caller {step.caller} may have. "
                "Read it without returns=, and the secret is masked."
            )
        return step

    def _within_rights(self, step: S) -> S:
        """Of a step that it could not have called itself, a caller gets the target, the state and the error code."""
        if self._peer.principal.sees_all_runs:
            return step
        is_open = self.is_open(step)
        if is_open and step.error is None and step.waiting_on is None and not isinstance(step, PathStep):
            return step
        step = replace(step)
        if step.waiting_on and step.waiting_on.reason == "concurrency":  # The slots may be held by others' steps.
            step.waiting_on = replace(step.waiting_on, step_ids=[])
        if step.error:
            step.error = self.error(step.error) if is_open else StepError(step.error.code)
        if isinstance(step, PathStep):
            step.attempts = [
                replace(each, error=each.error and self.error(each.error)) for each in step.attempts if is_open
            ]
        if not is_open:
            step.waiting_on, step.labels = None, None
            if isinstance(step, Step):
                step.result_json = NULL
        return step


async def sight_of(peer: Peer, request: StepRequest) -> Sight:
    if request.parent_id and request.lease_token:
        return Sight(peer, await find_grant(peer, request.parent_id, request.lease_token), request.parent_id)
    return Sight(peer)


async def visible_step(peer: Peer, request: StepRequest) -> tuple[Step, Sight]:
    """Return the step without its result, or why it waits."""
    sight = await sight_of(peer, request)
    if step := await peer.service.steps.find(request.step_id):
        sight.check(step)
        await sight.learn([step])
        return step, sight
    raise no_such_step(request.step_id)
