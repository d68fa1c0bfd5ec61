"""Ask a model, run the tools that it calls, and ask again until it answers."""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from typing import Self

from atfgraph.ai.tools import BadToolCall, Caller, Function, Toolbox, as_text
from atfgraph.attempt.context import attempt_if_any
from atfgraph.attempt.effect import perform
from atfgraph.effects.child import ChildCall, Skipped
from atfgraph.effects.join import Call
from atfgraph.effects.model import ModelCall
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
from atfgraph.model import Delta, Reply, TokenUsage, ToolCall
from atfgraph.model.meter import Meter
from atfgraph.model.question import Question

_TOOL_ERRORS = (TraversalFailed, TraversalCancelled, TraversalTimedOut, AccessDenied, NotFound, InvalidPayload)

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
        self, agent: Caller, question: Question, toolbox: Toolbox, max_turns: int, delegate: Delegate | None = None
    ) -> None:
        self._agent, self._question, self._toolbox = agent, question, toolbox
        self._max_turns, self._delegate = max_turns, delegate
        self._attempt = attempt_if_any("app.ai")
        question.tools = [function.shown() for function in toolbox.functions.values()] or None
        self._call: ModelCall | None = None
        self._prepare(1)

    def _prepare(self, turn: int) -> None:
        if self._attempt:
            self._call = ModelCall(self._attempt, self._question, self._call)
            self._call.may_use_tools = turn < self._max_turns

    async def complete(self, *, is_streamed: bool = False) -> Text:
        """With `is_streamed`, the step's caller gets the text as it is written."""
        replies: list[Reply] = []
        while True:
            if self._call:
                self._call.is_streamed = is_streamed
            replies.append(await (perform(self._call) if self._call else self._question.complete(Meter())))
            if not replies[-1].tool_calls:
                return Text.of(replies)
            await self._use_tools(replies[-1], len(replies))

    async def stream(self) -> AsyncGenerator[Delta, None]:
        """Yield every turn's deltas. The last of each turn carries that turn's reply."""
        for turn in itertools.count(1):
            async with contextlib.aclosing(
                self._call.pieces() if self._call else self._question.stream(Meter())
            ) as deltas:
                async for delta in deltas:
                    yield delta
            assert delta.reply is not None
            if not delta.reply.tool_calls:
                return
            await self._use_tools(delta.reply, turn)

    async def _use_tools(self, reply: Reply, turn: int) -> None:
        if turn >= self._max_turns:
            raise HandlerError(
                f"The model was still calling tools after {turn} turns. Raise max_turns.", code="max_turns_exceeded"
            )
        self._prepare(turn + 1)
        errors = self._call.kept_tool_errors() if self._call else {}
        answers = await self._answers(reply.tool_calls, errors)
        if self._call:
            self._call.tool_errors = errors
        results = [
            {"role": "tool", "tool_call_id": asked.id, "content": answer}
            for asked, answer in zip(reply.tool_calls, answers, strict=True)
        ]
        self._question.messages = [*self._question.messages, reply.message, *results]

    async def _answers(self, calls: list[ToolCall], errors: dict[int, str]) -> list[str]:
        """A tool that is in `errors` is not called again, and one that fails is added."""
        answers = [""] * len(calls)
        tools: dict[int, tuple[Function, Call]] = {}
        subagents: dict[int, tuple[Function, Call]] = {}
        for place, asked in enumerate(calls):
            try:
                function, call = self._toolbox.read(asked)
            except BadToolCall as problem:
                answers[place] = f"Error: {problem}"
            else:
                if function.is_subagent:
                    subagents[place] = function, call
                else:
                    tools[place] = function, call

        async def use(place: int) -> None:
            function, call = tools[place]
            if self._attempt and place in errors:
                await perform(Skipped(ChildCall(self._attempt, *call)))
                answers[place] = errors[place]
                return
            try:
                answers[place] = as_text(function.secrets.hide(await self._agent.call_with(*call)))
            except _TOOL_ERRORS as error:
                if error.code == BudgetExceeded.code:
                    raise
                answers[place] = errors[place] = f"Error: {error.message}"

        async def hand_out() -> None:
            if self._delegate and subagents:
                for place, answer in zip(subagents, await self._delegate(list(subagents.values())), strict=True):
                    answers[place] = answer

        await asyncio.gather(hand_out(), *map(use, tools))
        return answers
