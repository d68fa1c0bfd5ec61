"""Run a function in a handler and record its value, which every replay and retry then gets instead."""

import asyncio
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import msgspec

from atfgraph.attempt.attempt import Attempt
from atfgraph.attempt.effect import Body
from atfgraph.callables import name_of, source_of
from atfgraph.effects.closure import Closures
from atfgraph.replay.content import content_of
from atfgraph.replay.keys import digest
from atfgraph.wire import payload


class Once(Body):
    """Its outcome is the value as JSON."""

    def __init__(
        self, attempt: Attempt, name: str, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> None:
        self.function, self.args, self.kwargs = function, args, kwargs
        if Closures not in attempt.state:
            attempt.state[Closures] = Closures(attempt.program.function)
        self._closures: Closures = attempt.state[Closures]
        self._variables = self._closures.variables(function, args, kwargs)
        self._digests = {label: self._closures.digest(value) for label, value in self._variables.items()}
        super().__init__(
            attempt, "once", name, name.encode(), *map(str.encode, (*sorted(kwargs), *self._digests.values()))
        )
        self.parts = {label: digest[:4] for label, digest in self._digests.items()} or None

    @property
    def _changes_key(self) -> str:
        return f"{self.key} changes"

    def start(self) -> None:
        if changes := self.attempt.stored.records.get(self._changes_key):
            for label in payload.decode(changes.value):
                if label in self._variables:
                    self._closures.pin(self._variables[label], self._digests[label])
        super().start()

    def begin(self) -> None:
        if record := self.attempt.stored.records.get(self.key):
            self.finish(record.value)
        else:
            self.run(self._compute, self.context)

    async def _compute(self) -> msgspec.Raw:
        attempt, closures = self.attempt, self._closures
        await self.after_tape()
        pinned = {label: value for label, value in self._variables.items() if closures.pin(value, self._digests[label])}
        call = functools.partial(self.function, *self.args, **self.kwargs)
        in_thread = None if inspect.iscoroutinefunction(self.function) else attempt.host.threads.run
        try:
            value = await computed(self.name, call, in_thread)
        finally:
            changed = [label for label, each in pinned.items() if not closures.unpin_if_unchanged(each)]
            if changed and not attempt.is_over:
                saved = attempt.save(self._changes_key, "once", payload.encode(changed, "names"))
                saved.add_done_callback(asyncio.Future.exception)  # If the lease has gone, the next write says so.
        await attempt.save(self.key, "once", value)
        return value


def name_for(function: Callable[..., Any]) -> str:
    """Lambdas share one name, so each is known by the names and constants in it."""
    name = name_of(function)
    if name == "<lambda>" and (code := getattr(source_of(function), "__code__", None)):
        return f"lambda {digest(content_of([code.co_names, code.co_consts]))[:8]}"
    return name


async def computed(name: str, call: Callable[[], Any], in_thread: Callable[..., Any] | None = None) -> msgspec.Raw:
    value = await in_thread(call) if in_thread else call()
    return payload.write(await value if inspect.isawaitable(value) else value, f'value of once("{name}")')
