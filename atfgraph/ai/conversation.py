"""Ask a model, run the tools that it calls, and ask again until it answers."""

import asyncio
import itertools
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Self

from atfgraph.ai.question import Question
from atfgraph.ai.recording import RecordedCall
from atfgraph.ai.tools import BadToolCall, Function, Toolbox, as_text
from atfgraph.context import running
from atfgraph.errors import (
    AccessDenied,
    BudgetExceeded,
    HandlerError,
    InvalidPayload,
    NotFound,
    TraversalCancelled,
    TraversalFailed,
    TraversalTimedOut,
)
from atfgraph.joins.join import Call
from atfgraph.model import Delta, Reply, TokenUsage, ToolCall
from atfgraph.model.meter import Meter
from atfgraph.runtime.streams import OpenStreams

if TYPE_CHECKING:
    from atfgraph.agent.calling import Calling

Delegate = Callable[[list[tuple[Function, Call]]], Awaitable[list[str]]]


class Text(str):
    """A model's answer. `usage` covers every turn that it took."""

    usage: TokenUsage
    model: str

    @classmethod
    def of(cls, replies: Sequence[Reply]) -> Self:
        last = replies[-1]
        text = cls(last.text)
        text.model, text.usage = last.model, last.usage
        if len(replies) > 1:
            text.usage = TokenUsage(model=last.model)
            for name in ("input_tokens", "output_tokens", "cached_input_tokens", "cost"):
                parts = [getattr(reply.usage, name) for reply in replies]
                setattr(text.usage, name, None if None in parts else sum(parts))
        return text


class Conversation:
    def __init__(
        self, agent: "Calling", question: Question, toolbox: Toolbox, max_turns: int, delegate: Delegate | None = None
    ) -> None:
        self._agent, self._question, self._toolbox = agent, question, toolbox
        self._max_turns, self._delegate = max_turns, delegate
        self._execution = running.get()
        question.tools = [function.shown() for function in toolbox.functions.values()] or None

    async def complete(self) -> Text:
        execution, question, replies = self._execution, self._question, list[Reply]()
        while True:
            replies.append(
                await (RecordedCall(execution, question).complete() if execution else question.complete(Meter()))
            )
            if not replies[-1].tool_calls:
                return Text.of(replies)
            await self._use_tools(replies[-1], len(replies))

    async def stream(self) -> AsyncGenerator[Delta, None]:
        """Yield every turn's deltas. The last of each turn carries that turn's reply."""
        execution, question = self._execution, self._question
        streams = execution.streams if execution else OpenStreams()
        for turn in itertools.count(1):
            deltas = streams.add(RecordedCall(execution, question).stream() if execution else question.stream(Meter()))
            try:
                async for delta in deltas:
                    if execution:
                        execution.require_lease()  # A read that outlived its step must not leave the stream open.
                    yield delta
            finally:
                await streams.release(deltas)
            if execution and delta.reply is None:
                execution.require_lease()  # Its step has ended and closed it, so the text is not whole.
            assert delta.reply is not None
            if not delta.reply.tool_calls:
                return
            await self._use_tools(delta.reply, turn)

    async def _use_tools(self, reply: Reply, turn: int) -> None:
        if turn >= self._max_turns:
            raise HandlerError(
                f"The model was still calling tools after {turn} turns. Raise max_turns.", code="max_turns_exceeded"
            )
        answers = await _answers(self._agent, self._toolbox, reply.tool_calls, self._delegate)
        results = [
            {"role": "tool", "tool_call_id": asked.id, "content": answer}
            for asked, answer in zip(reply.tool_calls, answers, strict=True)
        ]
        self._question.messages = [*self._question.messages, reply.message, *results]


async def _answers(agent: "Calling", toolbox: Toolbox, calls: list[ToolCall], delegate: Delegate | None) -> list[str]:
    answers = [""] * len(calls)
    tools: dict[int, Call] = {}
    subagents: dict[int, tuple[Function, Call]] = {}
    for place, asked in enumerate(calls):
        try:
            function, call = toolbox.read(asked)
        except BadToolCall as problem:
            answers[place] = f"Error: {problem}"
        else:
            if function.is_subagent:
                subagents[place] = function, call
            else:
                tools[place] = call

    async def use(place: int) -> None:
        try:
            answers[place] = as_text(await agent.call_with(*tools[place]))
        except (
            TraversalFailed,
            TraversalCancelled,
            TraversalTimedOut,
            AccessDenied,
            NotFound,
            InvalidPayload,
        ) as error:
            if error.code == BudgetExceeded.code:
                raise
            answers[place] = f"Error: {error.message}"

    async def hand_out() -> None:
        if delegate and subagents:
            for place, answer in zip(subagents, await delegate(list(subagents.values())), strict=True):
                answers[place] = answer

    await asyncio.gather(hand_out(), *map(use, tools))
    return answers
