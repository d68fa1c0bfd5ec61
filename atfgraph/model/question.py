"""One request to a model."""

import contextlib
from collections.abc import AsyncGenerator, Sequence
from typing import TYPE_CHECKING, Any

from msgspec import Struct
from xxhash import xxh3_128_hexdigest

from atfgraph import tracing
from atfgraph.errors import AtfgraphError
from atfgraph.model.environment import model_from_environment
from atfgraph.model.messages import Content, messages_of, system_messages
from atfgraph.model.meter import Meter
from atfgraph.model.protocol import ChatModel
from atfgraph.model.reply import Delta, Message, Reply
from atfgraph.model.router import ModelRouter
from atfgraph.model.span import model_call
from atfgraph.replay.content import content_of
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
    is_own_provider: bool = False  # The call gave it.
    known_by: dict[str, Any] = {}  # What tells it from another question, which its instructions do not.

    @classmethod
    def of(
        cls,
        default: ChatModel | str | None,
        user: Content | None = None,
        *,
        instructions: str | None = None,
        system: str | None = None,
        messages: Sequence[Message] = (),
        schema: "type[BaseModel] | None" = None,
        model: ChatModel | str | None = None,
        **options: Any,
    ) -> "Question":
        """`default` is the agent's model."""
        said = messages_of(messages, user, may_be_empty=bool(system or instructions))
        chosen = default if model is None else model
        name, provider = (chosen, default) if isinstance(chosen, str) else (None, chosen)
        if provider is None or isinstance(provider, str):
            provider = model_from_environment(name)
        given = {}
        for key, value in options.items():
            if isinstance(value, type):
                raise AtfgraphError(f"{key}= cannot be a class. For a typed answer, use schema=.", code="bad_option")
            if value is not None:
                given[key] = value
        known_by = {
            "system": system,
            "the messages": said,
            # The agent's model may change in a deploy, and its records still hold.
            "model": model if model is None or isinstance(model, str) else model.model_name(),
            "schema": getattr(schema, "__name__", ""),
            "the options": given,
        }
        whole = [*system_messages(instructions, system), *said]
        return cls(provider, name, whole, schema, None, given, provider is model, known_by)

    def parts(self) -> dict[str, str]:
        """Return a digest of each thing that it is known by. A secure one of an image costs more than sending it."""
        return {name: xxh3_128_hexdigest(content_of(each)) for name, each in self.known_by.items()}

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
        return model_call(self.provider.model_name(self.model), self.options, meter)

    def _sending(self, meter: Meter, options: dict[str, Any]) -> contextlib.AbstractContextManager[None]:
        if isinstance(self.provider, ModelRouter):  # Only it knows when a call leaves, and for which model.
            options["meter"] = meter
            return _NOTHING
        return meter.sending(self.provider.model_name(self.model))
