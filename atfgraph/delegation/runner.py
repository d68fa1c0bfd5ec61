"""Run an agent to its answer: in this process alone, or as durable steps."""

import asyncio
import contextlib
import copy
import inspect
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Any, Unpack

import msgspec

from atfgraph.agent import Agent
from atfgraph.client import Client, RunOptions
from atfgraph.delegation.brief import BadTeam
from atfgraph.delegation.loop import SubagentExecution
from atfgraph.handle import Handle
from atfgraph.wire import operations as ops
from atfgraph.wire.fields import Nothing
from atfgraph.wire.usage import Usage


@dataclass(frozen=True, slots=True)
class AgentResult:
    final_text: str
    usage: Usage  # Of the whole team.
    subagent_executions: list[SubagentExecution]
    run_id: str


class Runner:
    """Without a client nothing is durable. With one, this process serves the team for as long as a run needs it."""

    def __init__(self, client: Client | None = None) -> None:
        self._client = client
        self._memory: dict[tuple[str, str], Any] = {}

    async def run(self, agent: Agent, user_message: str, **options: Unpack[RunOptions]) -> AgentResult:
        """Takes the options of `Client.submit`, such as `session_id`, `budget` and `idempotency_key`."""
        if "run" not in agent.handlers:
            raise BadTeam(f'The agent "{agent.name}" needs instructions or subagents.')
        target, input = f"{agent.name}.run", {"user_message": user_message}
        if self._client is None:
            from atfgraph.local.world import World

            async with World([agent], memory=self._memory) as world:
                return await _result(await world.submit(target, input, **options))
        caller = (await self._client.request(ops.HELLO, Nothing())).caller
        options["version"] = version = _version_of(agent, caller)
        async with _serving(agent, version, self._client):
            return await _result(await self._client.submit(target, input, **options))


async def _result(handle: Handle) -> AgentResult:
    result = await handle.result()
    executions = msgspec.convert(result["subagent_executions"], list[SubagentExecution])
    return AgentResult(result["final_text"], await handle.usage(), executions, handle.id)


def _version_of(lead: Agent, caller: str) -> str:
    """The same program gets the same version, so it takes its runs up again after a crash, and no other program does.

    As a development release of 0, it is never the highest version, which calls without one would go to.
    """
    digest = blake2b(caller.encode(), digest_size=8)
    for agent in lead.team():
        model = agent.model if agent.model is None or isinstance(agent.model, str) else agent.model.model_name()
        below = [each if isinstance(each, str) else each.name for each in agent.subagents]
        digest.update(msgspec.json.encode([agent.name, agent.version, agent.instructions, model, below, agent.brief]))
        digest.update(msgspec.json.encode(agent.definitions()))
        for handler in agent.handlers.values():
            with contextlib.suppress(OSError, TypeError):  # Not every function has source.
                digest.update(inspect.getsource(handler.source).encode())
    return f"0.dev0+{digest.hexdigest()}"


@dataclass
class _Crew:
    """The workers of one team, shared by its runs so that the first to end takes no step from the others."""

    runs: int = 0
    starting: asyncio.Lock = field(default_factory=asyncio.Lock)
    workers: contextlib.AsyncExitStack | None = None


_crews: dict[object, _Crew] = {}


@contextlib.asynccontextmanager
async def _serving(lead: Agent, version: str, client: Client) -> AsyncIterator[None]:
    from atfgraph.worker import Worker

    key = asyncio.get_running_loop(), client.url, version
    crew = _crews.setdefault(key, _Crew())
    crew.runs += 1
    try:
        async with crew.starting:
            if crew.workers is None:
                async with contextlib.AsyncExitStack() as workers:
                    for agent in _at_version(lead, version):
                        await workers.enter_async_context(Worker(agent, endpoint=client.endpoint, grace_seconds=0))
                    crew.workers = workers.pop_all()
        yield
    finally:
        crew.runs -= 1
        if not crew.runs:
            del _crews[key]
            if crew.workers:
                await crew.workers.aclose()


def _at_version(lead: Agent, version: str) -> list[Agent]:
    copies = {agent.name: copy.copy(agent) for agent in lead.team()}
    for agent in copies.values():
        agent.version = version
        agent.subagents = [each if isinstance(each, str) else copies[each.name] for each in agent.subagents]
    return list(copies.values())
