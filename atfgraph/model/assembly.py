"""Build a checked `Reply` from a provider's frames, be they one whole completion or a stream of pieces."""

from typing import Any

from msgspec import Struct

from atfgraph.errors import ModelError
from atfgraph.model.failures import label
from atfgraph.model.prices import cost_of
from atfgraph.model.reply import Message, Reply, TokenUsage, ToolCall
from atfgraph.model.structured import Mismatch, Structure
from atfgraph.model.tool_calls import ToolCalls

_STREAMED_TEXT = ("content", "refusal", "reasoning", "reasoning_content", "reasoning_text", "thinking")
_CUT_SHORT = {
    "length": "it reached its token limit, which reasoning counts towards. Raise max_tokens, or ask for less",
    "content_filter": "the provider's content filter stopped it. Reword the request",
}


class Choice(Struct):
    index: int | None = None
    message: Message | None = None
    delta: Message | None = None
    finish_reason: str | None = None
    error: Any = None


class Frame(Struct):
    model: str | None = None
    choices: list[Choice] | None = None
    usage: dict[str, Any] | None = None
    error: Any = None
    object: str | None = None


class Assembly:
    def __init__(self, model: str, structure: Structure | None, url: str | None = None) -> None:
        self.finish_reason: str | None = None
        self.asked_for = self._model = model
        self._structure = structure
        self._url = url
        self._texts: dict[str, list[str]] = {}
        self._fields: Message = {}
        self._tool_calls = ToolCalls()
        self._usage: dict[str, Any] | None = None

    def add(self, frame: Frame) -> str:
        """Take in a frame, and return the text that it adds to the answer."""
        self._model = frame.model or self._model
        self._usage = frame.usage or self._usage  # Counts are running totals, so the last is the whole.
        for choice in frame.choices or ():
            if not choice.index:
                self.finish_reason = choice.finish_reason or self.finish_reason
                whole = choice.message is not None and choice.delta is None
                return self._merge((choice.message if whole else choice.delta) or {}, whole=whole)
        return ""

    def _merge(self, piece: Message, *, whole: bool) -> str:
        content = piece.get("content") or ""
        if not isinstance(content, str):  # Mistral's reasoning models send a list of parts.
            content = "".join(part["text"] for part in content if part["type"] == "text")
        piece["content"] = content
        for key, value in piece.items():
            if value is None or value == []:
                continue
            if key == "tool_calls":
                for fragment in value:
                    self._tool_calls.add(fragment, whole=whole)
            elif key in _STREAMED_TEXT and isinstance(value, str):
                self._texts.setdefault(key, []).append(value)
            elif isinstance(value, list) and not whole:
                _extend_blocks(self._fields.setdefault(key, []), value)
            else:
                self._fields[key] = value
        return content

    def usage(self) -> TokenUsage | None:
        """Return what the call has used, or None if there is no sign that the model has run."""
        if (reported := self._usage) is None:
            return TokenUsage(model=self._model) if self._texts else None
        usage = TokenUsage(model=self._model)
        # No prompt is empty, so a count of 0 is a server's way of not counting.
        if input_tokens := _count(reported, "prompt_tokens"):
            usage.input_tokens = input_tokens
            usage.output_tokens = _count(reported, "completion_tokens")
            if (total := _count(reported, "total_tokens")) and total > input_tokens:
                # Gemini and xAI bill for reasoning, yet count it only in the total.
                usage.output_tokens = max(usage.output_tokens or 0, total - input_tokens)
            usage.cached_input_tokens = _count(reported.get("prompt_tokens_details"), "cached_tokens")
        if isinstance(cost := reported.get("cost"), int | float) and cost >= 0:
            usage.cost = float(cost)
        usage.cost = cost_of(self.asked_for, usage, url=self._url)
        return usage

    def failure(self, problem: str, *, retryable: bool) -> ModelError:
        error = ModelError(f'Model "{self.asked_for}" {problem}.', retryable=retryable)
        error.usage = self.usage()
        return error

    def finish(self) -> Reply:
        """Return the reply, or raise if it is of no use to the caller."""
        texts = {key: "".join(pieces) for key, pieces in self._texts.items()}
        text = texts.get("content", "")
        message = {**self._fields, **texts, "role": "assistant", "content": text or None}
        if calls := self._tool_calls.finish():
            message["tool_calls"] = calls
        elif not text.strip():
            if texts.get("refusal"):
                raise self.failure("refused to answer. Reword the request", retryable=False)
            raise self._unusable(f"gave no text and no tool call (finish_reason: {label(self.finish_reason)})")
        elif self._structure:
            try:
                text = self._structure.extract(text)
            except Mismatch as mismatch:
                name = self._structure.schema.__name__
                raise self._unusable(f"gave an answer that does not fit {name} ({mismatch})") from None
        return Reply(
            text=text,
            model=self._model,
            finish_reason=self.finish_reason,
            tool_calls=[ToolCall(c["id"], c["function"]["name"], c["function"]["arguments"]) for c in calls],
            message=message,
            usage=self.usage() or TokenUsage(model=self._model),
        )

    def _unusable(self, problem: str) -> ModelError:
        if cause := _CUT_SHORT.get(self.finish_reason or ""):
            return self.failure(f"{problem}: {cause}", retryable=False)
        return self.failure(f"{problem}. Try again, or use a clearer prompt or a stronger model", retryable=True)


def _count(counts: object, key: str) -> int | None:
    count = counts.get(key) if isinstance(counts, dict) else None
    return count if isinstance(count, int) and count >= 0 else None


def _extend_blocks(blocks: list[Any], pieces: list[Any]) -> None:
    """Rejoin reasoning blocks that were streamed in pieces: a signature is valid only for its block's whole text."""
    for piece in pieces:
        last = blocks[-1] if blocks else None
        if (
            isinstance(last, dict)
            and isinstance(piece, dict)
            and piece.get("type") in ("reasoning.text", "reasoning.summary")
            and (last.get("type"), last.get("index")) == (piece["type"], piece.get("index"))
        ):
            for key, value in piece.items():
                if value:
                    last[key] = (last.get(key) or "") + value if key in ("text", "summary") else value
        else:
            blocks.append(piece)
