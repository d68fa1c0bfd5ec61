"""A model that answers from a script, for tests that need no provider."""

import inspect
import re
from collections import deque
from collections.abc import AsyncGenerator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from atfgraph.model import Delta, Message, Reply, ToolCall, prices
from atfgraph.model.assembly import Assembly, Choice, Frame
from atfgraph.model.structured import structure_of
from atfgraph.wire import payload

if TYPE_CHECKING:
    from pydantic import BaseModel


@dataclass(frozen=True, slots=True)
class ScriptedRequest:
    """A call that a `ScriptedModel` received."""

    messages: list[Message]
    model: str
    schema: "type[BaseModel] | None"
    tools: list[dict[str, Any]]
    options: dict[str, Any]


def tool_call(name: str, /, **arguments: Any) -> ToolCall:
    """Return a scripted answer that asks for a tool."""
    return ToolCall("", name, _as_json(arguments))


class ScriptedModel:
    """A `ChatModel` that gives its answers in order, and keeps its `requests`.

    An answer is one of:

    - a string;
    - a Pydantic model, dict or list, given as JSON;
    - a `tool_call(...)`, or a list of them;
    - an exception, which is raised;
    - a function, plain or async, that takes the `ScriptedRequest` and returns one of these.

    Answers pass the checks that a provider's do, so one that misses the `schema` raises `ModelError`. A word counts as
    a token. With `repeat`, the script starts again when it ends.
    """

    def __init__(self, *answers: Any, name: str = "scripted", repeat: bool = False) -> None:
        self.name = name
        self.requests: list[ScriptedRequest] = []
        self._answers = deque(answers)
        self._repeat = repeat

    def model_name(self, model: str | None = None) -> str:
        return model or self.name

    def is_priced(self, model: str | None = None) -> bool:
        return prices.is_priced(self.model_name(model))

    async def complete(
        self,
        messages: Sequence[Message],
        *,
        model: str | None = None,
        schema: "type[BaseModel] | None" = None,
        tools: Sequence[dict[str, Any]] | None = None,
        **options: Any,
    ) -> Reply:
        # Copied, because a tool loop goes on adding to the list that it sent.
        request = ScriptedRequest(deepcopy(list(messages)), self.model_name(model), schema, list(tools or ()), options)
        self.requests.append(request)
        message = _as_message(await self._next_answer(request))

        asked = sum(len(str(turn.get("content") or "").split()) for turn in messages)
        usage = {"prompt_tokens": asked or 1, "completion_tokens": len(message.get("content", "").split()) or 1}
        choice = Choice(message=message, finish_reason="tool_calls" if "tool_calls" in message else "stop")
        assembly = Assembly(request.model, structure_of(schema))
        assembly.add(Frame(choices=[choice], usage=usage))
        return assembly.finish()

    async def stream(self, messages: Sequence[Message], **options: Any) -> AsyncGenerator[Delta, None]:
        reply = await self.complete(messages, **options)
        for word in re.findall(r"\S+\s*|\s+", reply.text):
            yield Delta(word)
        yield Delta("", reply)

    async def _next_answer(self, request: ScriptedRequest) -> Any:
        if not self._answers:
            # Not a ModelError, which the code under test may be written to swallow.
            raise AssertionError(f"The script has no answer for call {len(self.requests)}. Add one, or repeat=True.")
        answer = self._answers.popleft()
        if self._repeat:
            self._answers.append(answer)
        if callable(answer):
            answer = answer() if isinstance(answer, type) else answer(request)
        if inspect.isawaitable(answer):
            answer = await answer
        if isinstance(answer, BaseException):
            raise answer
        return answer


def _as_message(answer: Any) -> Message:
    calls = answer if isinstance(answer, list) else [answer]
    if calls and all(isinstance(call, ToolCall) for call in calls):
        return {"tool_calls": [{"id": c.id, "function": {"name": c.name, "arguments": c.arguments}} for c in calls]}
    return {"content": answer if isinstance(answer, str) else _as_json(answer)}


def _as_json(value: Any) -> str:
    return payload.to_json(value).decode()
