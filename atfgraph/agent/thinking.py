"""How an agent asks models."""

import contextlib
from collections.abc import AsyncGenerator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, overload

from atfgraph.agent.lasting import Lasting
from atfgraph.ai.conversation import Conversation, Text
from atfgraph.ai.counting import as_stored, count
from atfgraph.ai.messages import Content, messages_of
from atfgraph.ai.question import Question
from atfgraph.ai.tools import Tool, Toolbox, look_up, one_version_each
from atfgraph.context import handlers_loop, on_handlers_loop, running
from atfgraph.errors import AtfgraphError
from atfgraph.model import ChatModel, Delta, Message, TokenUsage, cost_of, model_from_environment
from atfgraph.runtime.journal import SKIPPABLE
from atfgraph.wire.ids import new_id
from atfgraph.wire.nodes import Capability

if TYPE_CHECKING:
    from pydantic import BaseModel

M = TypeVar("M", bound="BaseModel")
Tools = Sequence[str | Capability | Tool]


@on_handlers_loop
async def _next_of(deltas: AsyncGenerator[Delta, None]) -> Delta | None:
    return await anext(deltas, None)


@on_handlers_loop
async def _close(deltas: AsyncGenerator[Delta, None]) -> None:
    await deltas.aclose()


async def _from_handlers_loop(deltas: AsyncGenerator[Delta, None]) -> AsyncGenerator[Delta, None]:
    """For a sync handler, which reads the stream on a loop of its own."""
    try:
        while (delta := await _next_of(deltas)) is not None:
            yield delta
    finally:
        await _close(deltas)


class Thinking(Lasting):
    model: ChatModel | str | None

    def question(
        self,
        user: Content | None = None,
        *,
        system: str | None = None,
        messages: Sequence[Message] = (),
        schema: "type[BaseModel] | None" = None,
        model: ChatModel | str | None = None,
        **options: Any,
    ) -> Question:
        said = messages_of(system, messages, user)
        chosen = self.model if model is None else model
        name, provider = (chosen, self.model) if isinstance(chosen, str) else (None, chosen)
        if provider is None or isinstance(provider, str):
            provider = model_from_environment(name)
        given = {}
        for key, value in options.items():
            if isinstance(value, type):
                raise AtfgraphError(f"{key}= cannot be a class. For a typed answer, use schema=.", code="bad_option")
            if value is not None:
                given[key] = value
        return Question(provider, name, said, schema, None, given, is_own_provider=provider is model)

    async def _converse(self, question: Question, tools: Tools, max_turns: int) -> Conversation:
        functions = [await look_up(self, tool) for tool in one_version_each(tools)] if tools else []
        return Conversation(self, question, Toolbox(functions), max_turns)

    @overload
    async def ai(
        self, user: Content | None = None, *, schema: type[M], tools: Tools = (), max_turns: int = 10, **options: Any
    ) -> M: ...

    @overload
    async def ai(
        self,
        user: Content | None = None,
        *,
        schema: None = None,
        tools: Tools = (),
        max_turns: int = 10,
        **options: Any,
    ) -> Text: ...

    async def ai(
        self, user: Content | None = None, *, schema: Any = None, tools: Tools = (), max_turns: int = 10, **options: Any
    ) -> Any:
        """Ask a model, and return its text or, given a Pydantic `schema`, an instance of that.

        Also takes `system`, `messages`, `model`, `temperature`, `max_tokens`, and any other option of the provider's.
        Each call of a tool is a child step. Nothing is retried: a failure raises `ModelError`.
        """
        text = await self._answer(self.question(user, schema=schema, **options), tools, max_turns)
        return schema.model_validate_json(text) if schema else text

    @on_handlers_loop
    async def _answer(self, question: Question, tools: Tools, max_turns: int) -> Text:
        return await (await self._converse(question, tools, max_turns)).complete()

    async def ai_stream(
        self, user: Content | None = None, *, tools: Tools = (), max_turns: int = 10, **options: Any
    ) -> AsyncGenerator[Delta, None]:
        """`ai`, yielding the text as it is written. The step's caller gets it as `token` events."""
        question = self.question(user, **options)
        deltas = (await self._converse(question, tools, max_turns)).stream()
        if handlers_loop():
            deltas = _from_handlers_loop(deltas)
        async with contextlib.aclosing(deltas):
            async for delta in deltas:
                if delta:
                    yield delta

    @on_handlers_loop
    async def record_usage(
        self, model: str, input_tokens: int | None = None, output_tokens: int | None = None, cost: float | None = None
    ) -> None:
        """Count a model call made with another library. Without `cost`, the list price is used if there is one.

        A replay does not count the same figures again.
        """
        if execution := running.get():
            usage = TokenUsage(model=model, input_tokens=input_tokens, output_tokens=output_tokens)
            usage.cost = cost_of(model, usage) if cost is None else cost
            key = execution.journal.key(b"usage", repr((model, input_tokens, output_tokens, cost)).encode())
            # What `once` or a cache runs again has really been paid for again.
            await count(execution, as_stored(usage), new_id() if key.startswith(SKIPPABLE) else key)
