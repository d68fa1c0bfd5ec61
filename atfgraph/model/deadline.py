"""Bound a wait on a provider, and report a network failure as a `ModelError`."""

import asyncio
from typing import Any

from atfgraph.errors import ModelError
from atfgraph.model.reply import TokenUsage


class Deadline:
    """A class, as each chunk of a stream enters one and a generator would cost several times as much."""

    def __init__(self, url: str, model: str, seconds: float) -> None:
        self._url, self._model, self._seconds = url, model, seconds

    async def __aenter__(self) -> None:
        self._timeout = await asyncio.timeout(self._seconds).__aenter__()

    async def __aexit__(self, kind: Any, error: BaseException | None, trace: Any) -> None:
        try:
            await self._timeout.__aexit__(kind, error, trace)
        except TimeoutError as late:
            error = late
        if error is not None and (failure := self._failure(error)):
            raise failure from None

    def _failure(self, error: BaseException) -> ModelError | None:
        from aiohttp import ClientError
        from aiohttp.http import HttpProcessingError

        if isinstance(error, TimeoutError):
            failure = ModelError(
                f"{self._url} did not answer within {self._seconds:g} s. Try again, or raise the model's timeout.",
                retryable=True,
            )
            failure.usage = TokenUsage(model=self._model)  # The model was most likely at work.
            return failure
        was_closed = isinstance(error, RuntimeError) and str(error) == "Connection closed."  # After a malformed chunk.
        if was_closed or isinstance(error, ClientError | HttpProcessingError | OSError):
            # aiohttp's own messages can hold the full URL and bytes of the response.
            underlying = getattr(error, "os_error", None) or getattr(error, "certificate_error", None)
            cause = getattr(underlying, "strerror", None) or type(error).__name__
            return ModelError(
                f"The connection to {self._url} failed ({cause}). Check the URL, and that the provider is up.",
                retryable=True,
            )
        return None
