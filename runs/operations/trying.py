"""Say what a call would get, without making it."""

from msgspec.structs import replace

from atfgraph.errors import APIError, NotFound
from atfgraph.wire import operations as ops
from atfgraph.wire import payload
from atfgraph.wire.policies import CheckPolicy, Verdict
from nodes.callers import caller_named
from policies.orm import in_thread
from policies.patterns import CALLERS
from runs.engine.service import Service
from runs.operations.admission import judge, judge_call
from runs.operations.peer import Peer
from runs.operations.refusals import wrong_role


async def check_policy(peer: Peer, request: CheckPolicy) -> Verdict:
    if not CALLERS.has(request.caller):
        raise APIError(f'"{request.caller}" is not one caller. Write key:NAME, node:LABEL, user:NAME or schedule:NAME.')
    await peer.service.pulse.beat()
    verdict = await _admission(peer.service, request)
    if obstacle := await in_thread(_obstacle, request.caller):
        if isinstance(obstacle, NotFound) and request.hypothetical:
            return replace(verdict, note=f"{obstacle.message} This is what one would get.")
        # To the server, a key that does not exist is a wrong key.
        code = "unauthenticated" if isinstance(obstacle, NotFound) else obstacle.code
        return Verdict(False, None, obstacle.message, code=code, note=f"Apart from that: {verdict.reason}")
    return verdict


async def _admission(service: Service, request: CheckPolicy) -> Verdict:
    caller, target = request.caller, request.target
    try:
        payload.require_object(request.input)
        if caller.startswith("node:") and target.startswith("memory:"):
            return await judge(service.rules.standing(caller, target), None, request.input)
        route, verdict = await judge_call(service, caller, target, request.version, request.input)
    except APIError as error:
        if error.status >= 500:
            raise
        return Verdict(False, None, error.message, code=error.code)
    if verdict.allowed and route and route.is_paused:
        verdict.note = f"{target} is paused, so the step would wait in the queue."
    return verdict


def _obstacle(caller: str) -> APIError | None:
    """Return what stops this caller before any policy is asked."""
    try:
        principal = caller_named(caller)
    except APIError as error:
        return error
    return None if principal.role in ops.SUBMIT.roles else wrong_role(principal, ops.SUBMIT)
