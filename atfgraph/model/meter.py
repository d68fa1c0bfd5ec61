"""Keep track of the calls that a provider may bill, including those that never end."""

from collections.abc import Iterator
from contextlib import contextmanager

from atfgraph.errors import ModelError
from atfgraph.model.reply import Delta, TokenUsage


class Meter:
    """`calls` is what one question has used: nothing until it is sent, and more than one call if a router fell back.

    A call's tokens are unknown until its provider reports them, so `calls` is true at any moment.
    """

    def __init__(self) -> None:
        self.calls: list[TokenUsage] = []
        self._is_answered = False

    @contextmanager
    def sending(self, model: str) -> Iterator[None]:
        self.calls.append(TokenUsage(model=model))
        try:
            yield
        except Exception as error:
            if isinstance(error, ModelError) and error.usage:
                self.calls[-1] = error.usage
            elif not self._is_answered:  # It was refused, or never left.
                self.calls.pop()
            raise

    def heard(self, delta: Delta) -> Delta:
        self._is_answered = True
        if delta.reply:
            self.calls[-1] = delta.reply.usage
        return delta
