"""Call again when the answer was "too many requests"."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from atfgraph.controls.arguments import require_amount, require_count, require_function
from atfgraph.controls.lookup import peeked
from atfgraph.errors import APIError, ModelError, RateLimitExceeded

T = TypeVar("T")


async def retry_rate_limited(
    func: Callable[[], Awaitable[T]],
    max_attempts: int = 3,
    base_delay: float = 0.2,
    max_delay: float = 5.0,
    deadline: float | None = None,
) -> T:
    """Await `func()` up to `max_attempts` times, for as long as it fails with a rate-limit error.

    The pause is the error's `retry_after`, or else `base_delay` doubled each attempt up to `max_delay`. No pause starts
    that would end after `deadline`, a reading of `time.monotonic()`. The last error is raised as it came, since a 429
    may mean that the account is out of credit, and only its own text says so.
    """
    require_function("func", func)
    require_count("max_attempts", max_attempts)
    require_amount("base_delay", base_delay, allow_zero=True)
    require_amount("max_delay", max_delay, allow_zero=True)
    backoff = min(base_delay, max_delay)
    for _ in range(max_attempts - 1):
        try:
            return await func()
        except (APIError, ModelError, RateLimitExceeded) as error:
            if not _is_rate_limit(error):
                raise
            delay = backoff if error.retry_after is None else error.retry_after
            if not math.isfinite(delay) or (deadline is not None and _is_too_late(deadline - delay)):
                raise
        await asyncio.sleep(delay)
        backoff = min(backoff * 2, max_delay)
    return await func()


def _is_too_late(latest: float) -> bool:
    """A replay skips the pauses, so it is told what the clock said before."""
    return bool(peeked("deadline", None, lambda: time.monotonic() > latest))


def _is_rate_limit(error: APIError | ModelError | RateLimitExceeded) -> bool:
    if isinstance(error, RateLimitExceeded):
        return True
    return error.status == 429 or (isinstance(error, ModelError) and "HTTP 429" in str(error))
