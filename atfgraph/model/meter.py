"""Keep track of the calls that a provider may bill, including those that never end."""

from collections.abc import Callable
from typing import Self

from atfgraph.errors import ModelError
from atfgraph.model.reply import Reply, TokenUsage


class Meter:
    """`calls` is what one question has used: nothing until it is sent, and more than one call if a router fell back.

    A call's tokens are unknown until its provider reports them, so `calls` is true at any moment. `tell` is given a
    call's place in `calls` with its model as it leaves, and with None if it is then refused.
    """

    def __init__(self, tell: Callable[[int, str | None], None] = lambda *_: None) -> None:
        self._tell = tell
        self.calls: list[TokenUsage] = []
        self.reply: Reply | None = None
        self._is_answering = False

    def sending(self, model: str) -> Self:
        """Make the call inside `with meter.sending(model):`."""
        self._tell(len(self.calls), model)
        self.calls.append(TokenUsage(model=model))
        return self

    def heard(self, reply: Reply | None) -> None:
        """Part of the answer has come or, with a `reply`, all of it."""
        self._is_answering = True
        if reply:
            self.reply, self.calls[-1] = reply, reply.usage

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, ModelError) and error.usage:
            self.calls[-1] = error.usage
        elif isinstance(error, Exception) and not self._is_answering:  # It was refused, or never left.
            self.calls.pop()
            self._tell(len(self.calls), None)
