"""The SDK's own exceptions.

AtfgraphError
├── APIError                 the server refused a request
│   ├── AccessDenied         401, 403
│   ├── NotFound             404
│   ├── ConflictError        409
│   ├── InvalidPayload       a value is not JSON, or is past a limit
│   └── BudgetExceeded       a budget above the step is spent
├── ServerUnavailable        the server could not be reached in time
├── TraversalFailed          a step ended as failed
├── TraversalCancelled       … as cancelled
├── TraversalTimedOut        … as timed_out
├── WaitTimeout              the caller stopped waiting; the step goes on
├── HandlerError             raised by a handler to choose its error code
│   ├── RetryableError
│   └── GuardrailViolation
├── JoinFailed               a join's policy cannot be met; in wire/joins.py, with its outcomes
├── RateLimitExceeded        a RateLimiter refused a call
└── ModelError               a model call failed
    └── ModelNotConfigured
"""

from typing import Any


class AtfgraphError(Exception):
    """Programs match on the class and `code`; the message is for people."""

    code = "error"

    def __init__(self, message: str = "", *, code: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        if code is not None:
            self.code = code


class APIError(AtfgraphError):
    """The server refused a request. The server raises these too, and each transport carries them across."""

    code = "invalid_request"
    status = 400

    def __init__(
        self, message: str = "", *, code: str | None = None, status: int | None = None, retry_after: float | None = None
    ) -> None:
        super().__init__(message, code=code)
        self.retry_after = retry_after
        if status is not None:
            self.status = status


class AccessDenied(APIError):
    """The key is missing or wrong (401), or may not do this (403)."""

    code = "access_denied"
    status = 403


class NotFound(APIError):
    """There is no such step or target, or the key may not see it."""

    code = "not_found"
    status = 404

    @classmethod
    def unknown_version(cls, target: str, version: str | None, known: list[str]) -> "NotFound":
        return cls(f'"{target}" has no version {version}. It has: {", ".join(known)}.', code="unknown_version")


class ConflictError(APIError):
    """The request contradicts what is recorded, as a write under a lease that has gone does."""

    code = "conflict"
    status = 409


class ServerUnavailable(AtfgraphError):
    """The server did not answer in time. A request that was under way may still have been applied."""

    code = "server_unavailable"


class InvalidPayload(APIError):
    """A value cannot travel as JSON, or is past a limit. The SDK checks before it sends, as the server does after."""

    code = "invalid_payload"


class BudgetExceeded(APIError):
    """A child or a model call was refused by a budget. It is never retried, and no join puts up with it."""

    code = "budget_exceeded"
    status = 402

    @classmethod
    def spent(cls, what: str, share: str) -> "BudgetExceeded":
        return cls(f"The call of {what} was refused: {share} in the budget are spent.")

    @classmethod
    def unknown_cost(cls, what: str, *, is_priced: bool) -> "BudgetExceeded":
        cause = (
            "that of an earlier model call is unknown: its stream was left early, its provider reported no tokens, "
            "or its model has no price. Read streams to their end, set"
            if is_priced
            else "this model has no known price. Set"
        )
        return cls(
            f"The call of {what} was refused: the budget limits cost, and {cause} prices with "
            "atfgraph.model.set_price, or limit tokens instead."
        )


class _StepEnded(AtfgraphError):
    def __init__(
        self,
        message: str = "",
        *,
        code: str | None = None,
        step_id: str | None = None,
        target: str | None = None,
        retryable: bool = False,
        traceback: str | None = None,
        details: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(message, code=code)
        self.step_id = step_id
        self.target = target
        self.retryable = retryable
        self.traceback = traceback
        self.details = details or {}
        if traceback:
            self.add_note(f"\nIn the handler of step {step_id}:\n{traceback.rstrip()}")


class TraversalFailed(_StepEnded):
    """The step failed. `code` is its last error's, and `traceback` is the handler's."""

    code = "failed"


class TraversalCancelled(_StepEnded):
    """The step, or one above it, was cancelled."""

    code = "cancelled"


class TraversalTimedOut(_StepEnded):
    """The server ended the step at a deadline."""

    code = "timed_out"


class WaitTimeout(AtfgraphError, TimeoutError):
    """The caller's own wait ran out. The step is not cancelled."""

    code = "WaitTimeout"

    def __init__(self, message: str = "", *, step_id: str | None = None) -> None:
        super().__init__(message)
        self.step_id = step_id


class HandlerError(AtfgraphError):
    """Ends an attempt with a chosen `code` (default: the class's name), and says whether another may succeed."""

    def __init__(
        self,
        message: str = "",
        *,
        code: str | None = None,
        retryable: bool = False,
        retry_after: float | None = None,
        details: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(message, code=code or type(self).__name__)
        self.retryable = retryable
        self.retry_after = retry_after
        self.details = details or {}


class RetryableError(HandlerError):
    """Asks for another attempt, within the capability's `max_attempts`."""

    def __init__(self, message: str = "", *, code: str | None = None, retry_after: float | None = None) -> None:
        super().__init__(message, code=code, retryable=True, retry_after=retry_after)


class GuardrailViolation(HandlerError):
    """A guardrail refused a handler's input or output."""

    def __init__(self, rule: str, phase: str, reason: str) -> None:
        super().__init__(
            f'Guardrail "{rule}" refused the {phase}: {reason}',
            code="guardrail_violation",
            details={"rule": rule, "phase": phase, "reason": reason},
        )
        self.rule = rule
        self.phase = phase
        self.reason = reason


class RateLimitExceeded(AtfgraphError):
    """A `RateLimiter`'s queue was full, or the wait for it ran out."""

    code = "RateLimitExceeded"

    def __init__(self, message: str = "", *, key: str | None = None, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.key = key
        self.retry_after = retry_after


class ModelError(AtfgraphError):
    """A model call failed. `status` and `provider_code` are the provider's, when it gave them."""

    code = "ModelError"

    def __init__(
        self,
        message: str = "",
        *,
        code: str | None = None,
        status: int | None = None,
        provider_code: str | None = None,
        retryable: bool | None = None,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message, code=code)
        self.status = status
        self.provider_code = provider_code
        self.retryable = self.is_passing(status or 0) if retryable is None else retryable
        self.retry_after = retry_after
        self.usage: Any = None  # The `TokenUsage` of a failed call that its provider may still bill.

    @staticmethod
    def is_passing(status: int) -> bool:
        """Whether an HTTP status tells of trouble that may soon be over."""
        return status in (408, 409, 425, 429) or (status >= 500 and status != 501)


class ModelNotConfigured(ModelError):
    """No provider is set up for the model that was asked for."""

    code = "ModelNotConfigured"
