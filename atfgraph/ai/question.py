"""One request to a model."""

import contextlib
from collections.abc import AsyncGenerator
from typing import TYPE_CHECKING, Any

from msgspec import Struct
from xxhash import xxh3_128_digest

from atfgraph import tracing
from atfgraph.model import ChatModel, Delta, Message, ModelRouter, Reply
from atfgraph.model.meter import Meter
from atfgraph.wire.likeness import likeness
from atfgraph.wording import first_line

if TYPE_CHECKING:
    from pydantic import BaseModel

_NOTHING = contextlib.nullcontext()
_OPENING = 600


class Question(Struct):
    provider: ChatModel
    model: str | None
    messages: list[Message]
    schema: "type[BaseModel] | None"
    tools: list[dict[str, Any]] | None
    options: dict[str, Any]
    is_own_provider: bool = False  # The call gave it. The agent's may change in a deploy, and records still hold.

    def identity(self) -> bytes:
        """Return what a replay knows the request by.

        A secure hash of an image would cost more than sending it. Questions that collide are told apart by their order.
        """
        model = self.provider.model_name() if self.is_own_provider else self.model
        asked = model, self.messages, getattr(self.schema, "__name__", ""), self.tools, self.options
        return xxh3_128_digest(likeness(asked))

    def opening(self) -> str:
        """Quote the start of the last message, for people to know the request by. An image is only named."""
        content = self.messages[-1].get("content")
        if isinstance(content, list):
            content = " ".join(str(part.get("text", f"[{part.get('type')}]"))[:_OPENING] for part in content)
        return first_line(repr(str(content)[:_OPENING]), _OPENING)

    async def complete(self, meter: Meter) -> Reply:
        options = self._options()
        with self._span(meter), self._sending(meter, options):
            meter.heard(reply := await self.provider.complete(self.messages, **options))
        return reply

    async def stream(self, meter: Meter) -> AsyncGenerator[Delta, None]:
        """The last delta carries the reply."""
        options = self._options()
        with self._span(meter), self._sending(meter, options):
            async with contextlib.aclosing(self.provider.stream(self.messages, **options)) as deltas:
                async for delta in deltas:
                    meter.heard(delta.reply)
                    yield delta

    def _options(self) -> dict[str, Any]:
        return {"model": self.model, "schema": self.schema, "tools": self.tools, **self.options}

    def _span(self, meter: Meter) -> contextlib.AbstractContextManager[None]:
        if not tracing.is_on():
            return _NOTHING
        return tracing.model_call(self.provider.model_name(self.model), self.options, meter)

    def _sending(self, meter: Meter, options: dict[str, Any]) -> contextlib.AbstractContextManager[None]:
        if isinstance(self.provider, ModelRouter):  # Only it knows when a call leaves, and for which model.
            options["meter"] = meter
            return _NOTHING
        return meter.sending(self.provider.model_name(self.model))
