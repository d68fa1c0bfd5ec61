"""The one class that users write nodes with. Each method leads to an effect or, outside handlers, a client."""

import asyncio
import contextlib
import functools
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Sequence
from datetime import UTC, datetime, timedelta
from random import SystemRandom
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, Unpack, overload
from uuid import UUID, uuid4

import msgspec

from atfgraph import hints
from atfgraph.ai.conversation import Conversation, Text
from atfgraph.ai.tools import Tool, Toolbox, look_up, one_version_each
from atfgraph.attempt.attempt import running
from atfgraph.attempt.context import (
    attempt_if_any,
    current_attempt,
    current_context,
    from_handlers_loop,
    on_handlers_loop,
)
from atfgraph.attempt.effect import perform
from atfgraph.callables import return_hint
from atfgraph.client import RunOptions
from atfgraph.delegation.brief import AGENT_TAG, Brief, public_description
from atfgraph.delegation.loop import run
from atfgraph.effects.child import ChildCall, ChildHandle, DetachedChild, value_of
from atfgraph.effects.discovery import capabilities
from atfgraph.effects.join import Call, join
from atfgraph.effects.memory import Memory
from atfgraph.effects.once import Once, computed, name_for
from atfgraph.effects.progress import ProgressReport
from atfgraph.effects.usage import OutsideUsage
from atfgraph.effects.wait import Wait
from atfgraph.errors import AccessDenied, AtfgraphError, WaitTimeout
from atfgraph.handle import Handle
from atfgraph.handler import Handler, HandlerOptions
from atfgraph.joins.policy import JoinPolicy, PolicySpec
from atfgraph.model import ChatModel, Delta, TokenUsage
from atfgraph.model.messages import Content
from atfgraph.model.question import Question
from atfgraph.node import Lifespan, Node
from atfgraph.targets import Target, keywords_for, resolve, result_reader
from atfgraph.transport.channel import all_items
from atfgraph.wire import operations as ops
from atfgraph.wire import payload
from atfgraph.wire.joins import Joined
from atfgraph.wire.nodes import Capability, ListCapabilities
from atfgraph.wire.waits import Decision

if TYPE_CHECKING:
    from pydantic import BaseModel

M = TypeVar("M", bound="BaseModel")
P = ParamSpec("P")
T = TypeVar("T")
Duration = float | timedelta
Tools = Sequence[str | Capability | Tool]


class Agent(Node):
    """A node, addressed by its label `node_id` (or `name`).

    `capacity` handlers run at once on each worker, and up to `max_waiting` more (default: four times as many) wait
    for children without a permit. `lifespan` is entered before a worker's first claim and left after its drain.

    Given `instructions` or `subagents`, it gains the traversal `run(user_message)`: a model loop whose tools are its
    own skills and its subagents. `run_options` are that traversal's options.
    """

    memory = Memory()

    def __init__(
        self,
        node_id: str | None = None,
        *,
        name: str | None = None,
        version: str = "0.0.0",
        capacity: int = 8,
        max_waiting: int | None = None,
        lifespan: Lifespan | None = None,
        server: str | None = None,
        api_key: str | None = None,
        model: ChatModel | str | None = None,
        instructions: str | None = None,
        subagents: Sequence["Agent | str"] = (),
        join_policy: PolicySpec = "all_required",
        max_concurrent_subagents: int | None = None,
        subagent_timeout_seconds: float | None = None,
        max_turns: int = 10,
        run_options: HandlerOptions | None = None,
    ) -> None:
        super().__init__(node_id or name, version, server, api_key)
        self.capacity = capacity
        self.max_waiting = max_waiting
        self.lifespan = lifespan
        self.model = model
        self.instructions = instructions
        self.subagents: Sequence[Agent | str] = list(subagents)
        self.brief = Brief(JoinPolicy.of(join_policy), max_concurrent_subagents, subagent_timeout_seconds, max_turns)
        self.local_memory: dict[tuple[str, str], Any] = {}  # What `call_local` keeps from one call to the next.
        if instructions is not None or subagents:
            self.brief.check(self)
            # How long a team takes is up to its model, and each model call has a timeout of its own.
            options: HandlerOptions = {"timeout_seconds": None}
            options["description"] = public_description(self.name)
            options |= run_options or {}
            options["tags"] = [*options.get("tags", ()), AGENT_TAG]
            self.add_handler(Handler(run, "traversal", {}, **options))

    # Calling. In a handler each call is a child step; elsewhere it starts a run.

    @overload
    async def traverse(self, target: str, /, **input: Any) -> Any: ...

    @overload
    async def traverse(self, target: Callable[P, Awaitable[T]], /, *args: P.args, **input: P.kwargs) -> T: ...

    @overload
    async def traverse(self, target: Callable[P, T], /, *args: P.args, **input: P.kwargs) -> T: ...

    async def traverse(self, target: Target, /, *args: Any, **input: Any) -> Any:
        """Call `target` with the keywords as its input, and return its result.

        If `target` is a handler, the result is of the type that it returns. A child started this way is cancelled if
        the handler's step ends first.
        """
        return await self.call_with(target, keywords_for(target, self.node_id, args, input) if args else input)

    call = traverse

    @overload
    async def call_with(
        self, target: Target, input: Any = None, version: str | None = None, *, returns: type[T]
    ) -> T: ...

    @overload
    async def call_with(
        self, target: Callable[..., Awaitable[T]], input: Any = None, version: str | None = None
    ) -> T: ...

    @overload
    async def call_with(self, target: Callable[..., T], input: Any = None, version: str | None = None) -> T: ...

    @overload
    async def call_with(
        self, target: Target, input: Any = None, version: str | None = None, *, returns: Any = None
    ) -> Any: ...

    @on_handlers_loop
    async def call_with(
        self, target: Target, input: Any = None, version: str | None = None, *, returns: Any = None
    ) -> Any:
        """`traverse`, with the input as one value, a choice of version, and the type that the target `returns`."""
        if not isinstance(target, str):
            target, returns = resolve(target, self.node_id, returns)
        target = self.target_for(target)
        if attempt := attempt_if_any("app.traverse"):
            read = payload.decode if returns is None else result_reader(target, returns)
            return value_of(await perform(ChildCall(attempt, target, input, version)), read)
        return await self.client.traverse(target, input, version=version, returns=returns)

    @on_handlers_loop
    async def submit(
        self, target: Target, input: Any = None, *, key: str | None = None, **options: Unpack[RunOptions]
    ) -> Handle:
        """Start `target` and return its handle. A child started this way runs on if its parent completes.

        `key` names the call: the same key in the same step always means the same child.
        """
        target, _ = resolve(target, self.node_id)
        key = options.pop("idempotency_key", key) or key
        if (attempt := attempt_if_any("app.submit")) is None:
            options["idempotency_key"] = key
            return await self.client.submit(target, input, **options)
        child = DetachedChild(attempt, target, input, options.pop("version", None), key)
        child.request.priority, child.request.delay = options.pop("priority", None), options.pop("delay", None)
        if given := [name for name, value in options.items() if value is not None]:
            raise AtfgraphError(f"Only a run can be given {given[0]}, and this call is a child.", code="bad_option")
        return ChildHandle(attempt, await perform(child), child.key)

    @on_handlers_loop
    async def join(
        self,
        calls: Iterable[str | Sequence[Any]],
        policy: PolicySpec = "all_required",
        *,
        min_success: int | None = None,
        max_concurrent: int | None = None,
        timeout: float | None = None,
    ) -> Joined:
        """Make the calls, each `(target, input)`, and return as soon as the policy's outcome is certain.

        Calls that are still running are then cancelled. If the policy cannot be met, this raises `JoinFailed`.
        """
        resolved = [Call.of(each, self.node_id) for each in calls]
        attempt, chosen = attempt_if_any("app.join"), JoinPolicy.of(policy, min_success)
        return await join(attempt, lambda: self.client, resolved, chosen, max_concurrent, timeout)

    async def discover(self, pattern: str = "*", tags: Sequence[str] = ()) -> list[Capability]:
        """Return what this node may call whose target matches the glob `pattern` and that has all of `tags`."""
        return await self._capabilities(ListCapabilities(pattern=pattern, tags=list(tags or ()))) or []

    async def describe(self, target: str, version: str | None = None) -> Capability:
        """Return the capability that a call of `target` would reach."""
        target = self.target_for(target)
        found = await self._capabilities(ListCapabilities(pattern=target, exact=True))
        if found is None:
            raise AccessDenied(f"No policy lets this caller call {target}.")
        return Capability.chosen(found, version, self.version if target.partition(".")[0] == self.node_id else None)

    @on_handlers_loop
    async def _capabilities(self, request: ListCapabilities) -> list[Capability] | None:
        if attempt := running.get():
            return await capabilities(attempt, request)
        return await all_items(self.client.channel(), ops.LIST_CAPABILITIES, request)

    # Reporting.

    @on_handlers_loop
    async def progress(self, data: Any) -> None:
        """Write a durable `progress` event. A replay of the handler does not write it again."""
        await perform(ProgressReport(current_attempt("app.progress"), data))

    async def note(self, text: str, tags: Sequence[str] = ()) -> None:
        """Write a `progress` event for people to read."""
        await self.progress({"note": text, "tags": list(tags)})

    def cancel_requested(self) -> bool:
        """Say whether the running handler should stop: its step was cancelled, timed out or went to another worker."""
        attempt = running.get()
        return attempt is not None and attempt.is_cancelled

    # Recording values.

    @overload
    async def once(self, name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any: ...

    @overload
    async def once(self, function: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs) -> T: ...

    @overload
    async def once(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T: ...

    @on_handlers_loop
    async def once(self, first: Target, /, *args: Any, **kwargs: Any) -> Any:
        """Call a function and record its value, which every replay and retry then gets instead.

        The value is of the type that the function's hint says or, with a name before the function, plain values. The
        call is known by that name or the function's, its arguments and the plain data that the function closes over.
        A crash before it is recorded runs the function again.
        """
        if not isinstance(first, str):
            name, function, returns = name_for(first), first, return_hint(first)
        elif args and callable(args[0]):
            name, function, args, returns = first, args[0], args[1:], None
        else:
            raise AtfgraphError(f'once("{first}", …) needs a function after its name.', code="bad_option")
        read = hints.reader(returns, f'value of once("{name}")')
        if attempt := attempt_if_any("app.once"):
            return read(await perform(Once(attempt, name, function, args, kwargs)))
        return read(await computed(name, functools.partial(function, *args, **kwargs)))

    async def now(self) -> datetime:
        """Return the time in UTC. Every replay and retry gets the same."""
        return datetime.fromtimestamp(await self.once("app.now", _now), UTC)

    async def uuid(self) -> UUID:
        """Return a random UUID. Every replay and retry gets the same."""
        return UUID(await self.once("app.uuid", _uuid))

    async def random(self) -> float:
        """Return a random number from 0 up to 1. Every replay and retry gets the same."""
        return float(await self.once("app.random", _random))

    # Waiting.

    @on_handlers_loop
    async def sleep(self, seconds: Duration) -> None:
        """Sleep durably: the handler holds no permit meanwhile, and the sleep outlasts its worker."""
        length = _seconds(seconds) or 0
        if attempt := attempt_if_any("app.sleep"):
            value_of(await perform(Wait(attempt, "sleep", length)))
        else:
            await asyncio.sleep(length)

    @overload
    async def wait_for(self, name: str, timeout: Duration | None = None, *, returns: type[T]) -> T: ...

    @overload
    async def wait_for(self, name: str, timeout: Duration | None = None, *, returns: Any = None) -> Any: ...

    @on_handlers_loop
    async def wait_for(self, name: str, timeout: Duration | None = None, *, returns: Any = None) -> Any:
        """Return the data of the next signal of this name, as any type that it `returns`.

        At the deadline, raise `WaitTimeout`.
        """
        attempt, read = current_attempt("app.wait_for"), hints.reader(returns, f'signal "{name}"')
        ended = await perform(Wait(attempt, "signal", _seconds(timeout), name))
        if ended.status == "timed_out":
            raise WaitTimeout(f'No signal "{name}" came before the deadline.', step_id=attempt.task.step_id)
        return value_of(ended, read)

    @on_handlers_loop
    async def approval(
        self,
        prompt: str,
        data: Any = None,
        timeout: Duration | None = None,
        *,
        approvers: Sequence[str] | str = (),
        notify: str | None = None,
    ) -> Decision:
        """Ask a person, and return their decision. At the deadline it is refused.

        `approvers` are globs over `key:NAME` and `user:NAME`; without them any operator may decide. The target `notify`
        is called with `approval_id`, `prompt` and `data`.
        """
        attempt, who = current_attempt("app.approval"), [approvers] if isinstance(approvers, str) else approvers
        wait = Wait(attempt, "approval", _seconds(timeout), prompt, data, who, notify and self.target_for(notify))
        return msgspec.convert(value_of(await perform(wait)), Decision)

    # Asking models.

    @overload
    async def ai(
        self, user: Content | None = None, *, schema: type[M], tools: Tools = (), max_turns: int = 10, **options: Any
    ) -> M: ...

    @overload
    async def ai(
        self,
        user: Content | None = None,
        *,
        schema: None = None,
        tools: Tools = (),
        max_turns: int = 10,
        **options: Any,
    ) -> Text: ...

    async def ai(
        self, user: Content | None = None, *, schema: Any = None, tools: Tools = (), max_turns: int = 10, **options: Any
    ) -> Any:
        """Ask a model, and return its text or, given a Pydantic `schema`, an instance of that.

        Also takes `system`, `messages`, `model`, `temperature`, `max_tokens`, and any other option of the provider's.
        `instructions` is system text that may change under a run in flight. Each call of a tool is a child step.
        Nothing is retried: a failure raises `ModelError`.
        """
        text = await self._answer(Question.of(self.model, user, schema=schema, **options), tools, max_turns)
        return schema.model_validate_json(text) if schema else text

    @on_handlers_loop
    async def _answer(self, question: Question, tools: Tools, max_turns: int) -> Text:
        return await (await self._converse(question, tools, max_turns)).complete()

    async def _converse(self, question: Question, tools: Tools, max_turns: int) -> Conversation:
        functions = [await look_up(self, tool) for tool in one_version_each(tools)] if tools else []
        question.known_by["the tools"] = {each.name: [each.target, each.bind] for each in functions}
        return Conversation(self, question, Toolbox(functions), max_turns)

    async def ai_stream(
        self, user: Content | None = None, *, tools: Tools = (), max_turns: int = 10, **options: Any
    ) -> AsyncGenerator[Delta, None]:
        """`ai`, yielding the text as it is written. The step's caller gets it as `token` events."""
        conversation = await self._converse(Question.of(self.model, user, **options), tools, max_turns)
        async with contextlib.aclosing(from_handlers_loop(conversation.stream())) as deltas:
            async for delta in deltas:
                if delta:
                    yield delta

    @on_handlers_loop
    async def record_usage(
        self, model: str, input_tokens: int | None = None, output_tokens: int | None = None, cost: float | None = None
    ) -> None:
        """Count a model call made with another library. Without `cost`, the list price is used if there is one.

        A replay does not count the same figures again.
        """
        if attempt := running.get():
            usage = TokenUsage(model=model, input_tokens=input_tokens, output_tokens=output_tokens, cost=cost)
            await perform(OutsideUsage(attempt, usage))

    # Running.

    async def call_local(self, target: Target, /, **input: Any) -> Any:
        """Run one of this node's capabilities in this process, with no server. Its exceptions arrive as raised."""
        from atfgraph.local.world import World

        async with World([self], memory=self.local_memory) as world:
            return await world.call(*resolve(target, self.node_id), input)

    def run(self, *, capacity: int | None = None, max_waiting: int | None = None) -> None:
        """Serve this node, and its subagents, until SIGTERM or Ctrl-C."""
        from atfgraph.worker.process import run_workers

        run_workers([self], capacity=capacity, max_waiting=max_waiting)


@overload
async def traverse(target: str, /, **input: Any) -> Any: ...


@overload
async def traverse(target: Callable[P, Awaitable[T]], /, *args: P.args, **input: P.kwargs) -> T: ...


@overload
async def traverse(target: Callable[P, T], /, *args: P.args, **input: P.kwargs) -> T: ...


async def traverse(target: Target, /, *args: Any, **input: Any) -> Any:
    """`traverse` on the agent whose handler is running."""
    return await current_context().agent.traverse(target, *args, **input)


def _seconds(duration: Duration | None) -> float | None:
    return duration.total_seconds() if isinstance(duration, timedelta) else duration


async def _now() -> float:
    return attempt.host.wall() if (attempt := running.get()) else time.time()


async def _uuid() -> UUID:
    return uuid4()


async def _random() -> float:
    return SystemRandom().random()
