"""Call a handler between its guardrails."""

import functools
import inspect
from typing import TYPE_CHECKING

import msgspec

from atfgraph.guardrails import enforce
from atfgraph.guardrails.holding import Release, held
from atfgraph.wire import payload

if TYPE_CHECKING:
    from atfgraph.runtime.execution import Execution


async def invoke(execution: "Execution") -> msgspec.Raw:
    task, agent = execution.task, execution.context.agent
    handler = agent.handler_for(task.target)
    guardrails = agent.guardrails_of(handler) if handler.guardrails else []
    releases: list[Release] | None = None
    if guardrails:
        await enforce(guardrails, "input", payload.decode(task.input), execution.context)
        if any(guardrail.applies_to("output") for guardrail in guardrails):
            releases = []
    held.set(releases)
    arguments = handler.signature.arguments(task.target, task.input)
    if handler.is_async:
        value = await handler.function(**arguments)
    else:
        value = await execution.host.threads.run(functools.partial(handler.function, **arguments))
        if inspect.isawaitable(value):  # An async handler under a decorator that is not.
            value = await value
    result = payload.encode(value, "result")
    if releases is not None:
        await enforce(guardrails, "output", payload.decode(result), execution.context)
        for release in releases:
            await release(bytes(result))
    return result
