"""Call a node's handler between its guardrails, as the program of an attempt."""

import functools
import inspect

import msgspec

from atfgraph import format1, tracing
from atfgraph.attempt.attempt import Attempt, Program
from atfgraph.attempt.context import current_context
from atfgraph.attempt.user_code import call_on_loop
from atfgraph.guardrails import enforce
from atfgraph.guardrails.guardrail import Guardrail, ValueRule
from atfgraph.guardrails.holding import Release, held
from atfgraph.node import Node
from atfgraph.wire import payload


def program_for(node: Node, target: str) -> Program:
    """For a target that the node lacks, running it says so."""
    handler = node.handlers.get(target.partition(".")[2])
    if handler is None:
        return Program(node, _run)
    function = handler.source
    return Program(
        node, _run, function, handler.package, handler.retry_on, handler.counts_children, not handler.is_async
    )


async def _run(attempt: Attempt) -> msgspec.Raw:
    if attempt.stored.format == 1:
        format1.adopt(attempt)
    attempt.schedule()
    if not tracing.is_on():
        return await _invoke(attempt)
    with tracing.attempt(attempt.task):
        return await _invoke(attempt)


async def _invoke(attempt: Attempt) -> msgspec.Raw:
    task = attempt.task
    node: Node = attempt.program.agent
    handler = node.handler_for(task.target)
    guardrails = node.guardrails_of(handler) if handler.guardrails else []
    releases: list[Release] | None = None
    if guardrails:
        await enforce(guardrails, "input", payload.decode(task.input), current_context())
        if any(guardrail.applies_to("output") for guardrail in guardrails):
            releases = []
    held.set(releases)
    valid = handler.signature.validated(task.target, task.input, converts=not format1.took_text_as_bytes(attempt))
    if guardrails:
        await _judge_converted(guardrails, valid, task.input)
    arguments = handler.signature.keywords(valid)
    if handler.is_async:
        value = await call_on_loop(functools.partial(handler.function, **arguments))
    else:
        value = await attempt.host.threads.run(functools.partial(handler.function, **arguments))
        if inspect.isawaitable(value):  # An async handler under a decorator that is not.
            value = await call_on_loop(lambda: value)
    result = payload.write(value, "result")
    if releases is not None:
        await enforce(guardrails, "output", payload.decode(result), current_context())
        for release in releases:
            await release(bytes(result))
    return result


async def _judge_converted(guardrails: list[Guardrail], valid: object, sent: msgspec.Raw) -> None:
    """A field may have been sent under another name, or as text that has now become a number."""
    from atfgraph.guardrails.converted import as_json  # Keeps Pydantic out of `import atfgraph`.

    if rules := [each for each in guardrails if isinstance(each, ValueRule) and each.applies_to("input")]:
        await enforce(rules, "input", as_json(valid, payload.decode(sent)), current_context())
