"""Ask a model, run the tools that it calls, and ask again until it answers."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any, Self

import msgspec

from atfgraph.ai.question import Question
from atfgraph.ai.recording import RecordedCall
from atfgraph.ai.tools import BadToolCall, Function, Toolbox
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

if TYPE_CHECKING:
    from atfgraph.agent.calling import Calling

Delegate = Callable[[list[tuple[Function, Call]]], Awaitable[list[str]]]


class Text(str):
    """A model's answer. `usage` covers every turn that it took."""

    usage: TokenUsage
    model: str

    @classmethod
    def of(cls, replies: Sequence[Reply]) -> Self:
        def total(name: str) -> Any:
            parts = [getattr(reply.usage, name) for reply in replies]
            return None if None in parts else sum(parts)

        text = cls(replies[-1].text)
        text.model = replies[-1].model
        names = ("input_tokens", "output_tokens", "cached_input_tokens", "cost")
        text.usage = (
            replies[0].usage
            if len(replies) == 1
            else TokenUsage(model=text.model, **{name: total(name) for name in names})
        )
        return text


async def converse(
    agent: "Calling", question: Question, toolbox: Toolbox, max_turns: int, delegate: Delegate | None = None
) -> AsyncGenerator[Delta, None]:
    """Yield every turn's deltas. The last of each turn carries that turn's reply."""
    question.tools = [function.shown() for function in toolbox.functions.values()] or None
    execution = running.get()
    for turn in range(1, max_turns + 1):
        deltas = RecordedCall(execution, question).deltas() if execution else question.put(Meter())
        async with contextlib.aclosing(deltas):
            async for delta in deltas:
                yield delta
        assert delta.reply is not None
        if not delta.reply.tool_calls:
            return
        if turn < max_turns:
            answers = await _answers(agent, toolbox, delta.reply.tool_calls, delegate)
            results = [
                {"role": "tool", "tool_call_id": asked.id, "content": answer}
                for asked, answer in zip(delta.reply.tool_calls, answers, strict=True)
            ]
            question.messages = [*question.messages, delta.reply.message, *results]
    raise HandlerError(
        f"The model was still calling tools after {max_turns} turns. Raise max_turns.", code="max_turns_exceeded"
    )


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


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()
