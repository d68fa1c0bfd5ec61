"""One request to a model."""

import contextlib
from collections.abc import AsyncGenerator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from atfgraph import tracing
from atfgraph.errors import ModelError
from atfgraph.model import ChatModel, Delta, Message, ModelRouter
from atfgraph.model.meter import Meter
from atfgraph.wire import payload

if TYPE_CHECKING:
    from pydantic import BaseModel


@dataclass(slots=True)
class Question:
    provider: ChatModel
    model: str | None
    messages: list[Message]
    schema: "type[BaseModel] | None"
    tools: list[dict[str, Any]] | None
    options: dict[str, Any]
    is_streamed: bool

    def identity(self) -> bytes:
        """Return what a replay knows the request by."""
        # With no None in it, which `payload.encode` would have to tell from NaN.
        asked = self.model or "", self.messages, getattr(self.schema, "__name__", ""), self.tools or (), self.options
        return payload.canonical(payload.encode(asked, "question"))

    def put(self, meter: Meter) -> AsyncGenerator[Delta, None]:
        """Yield the text, if it is streamed. The last delta carries the reply."""
        return self._put_traced(meter) if tracing.is_on() else self._put(meter)

    async def _put_traced(self, meter: Meter) -> AsyncGenerator[Delta, None]:
        span, reply, failure = tracing.ModelSpan(self.provider.model_name(self.model), self.options), None, None
        try:
            async with contextlib.aclosing(self._put(meter)) as deltas:
                async for delta in deltas:
                    reply = delta.reply
                    yield delta
        except ModelError as error:
            failure = error
            raise
        finally:
            span.end(meter.calls[-1] if meter.calls else None, reply.finish_reason if reply else None, failure)

    async def _put(self, meter: Meter) -> AsyncGenerator[Delta, None]:
        provider = self.provider
        options = {"model": self.model, "schema": self.schema, "tools": self.tools, **self.options}
        sending: contextlib.AbstractContextManager[None]
        if isinstance(provider, ModelRouter):  # Only it knows when a call leaves, and for which model.
            sending, options["meter"] = contextlib.nullcontext(), meter
        else:
            sending = meter.sending(provider.model_name(self.model))
        with sending:
            if not self.is_streamed:
                yield meter.heard(Delta("", await provider.complete(self.messages, **options)))
                return
            async with contextlib.aclosing(provider.stream(self.messages, **options)) as deltas:
                async for delta in deltas:
                    yield meter.heard(delta)
