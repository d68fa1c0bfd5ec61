"""The one class that users write nodes with."""

from collections.abc import Iterator, Sequence
from typing import Any

from atfgraph.agent.node import Lifespan
from atfgraph.agent.thinking import Thinking
from atfgraph.context import current_context
from atfgraph.delegation.brief import AGENT_TAG, Brief, public_description
from atfgraph.delegation.loop import run
from atfgraph.handler import Handler, HandlerOptions
from atfgraph.joins.policy import JoinPolicy, PolicySpec
from atfgraph.model import ChatModel


class Agent(Thinking):
    """A node, addressed by its label `node_id` (or `name`).

    `capacity` handlers run at once on each worker, and up to `max_waiting` more (default: four times as many) wait
    for children without a permit. `lifespan` is entered before a worker's first claim and left after its drain.

    Given `instructions` or `subagents`, it gains the traversal `run(user_message)`: a model loop whose tools are its
    own skills and its subagents. `run_options` are that traversal's options.
    """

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
        self.subagents = list(subagents)
        self.brief = Brief(JoinPolicy.of(join_policy), max_concurrent_subagents, subagent_timeout_seconds, max_turns)
        self.local_memory: dict[tuple[str, str], Any] = {}  # What `call_local` keeps from one call to the next.
        if instructions is not None or subagents:
            self.brief.check(self)
            # How long a team takes is up to its model, and each model call has a timeout of its own.
            options: HandlerOptions = {"timeout_seconds": None, "queue_timeout_seconds": 300}
            options["description"] = public_description(self.name)
            options |= run_options or {}
            options["tags"] = [*options.get("tags", ()), AGENT_TAG]
            self.add_handler(Handler(run, "traversal", {}, **options))

    def team(self) -> Iterator["Agent"]:
        """Yield this agent and every agent below it, each once."""
        return self.brief.members(self)

    async def call_local(self, target: str, /, **input: Any) -> Any:
        """Run one of this node's capabilities in this process, with no server. Its exceptions arrive as raised."""
        from atfgraph.local.world import World

        async with World([self], memory=self.local_memory) as world:
            return await world.call(self.target_for(target), input)

    def run(self, *, capacity: int | None = None, max_waiting: int | None = None) -> None:
        """Serve this node, and its subagents, until SIGTERM or Ctrl-C."""
        from atfgraph.worker.process import run_workers

        run_workers([self], capacity=capacity, max_waiting=max_waiting)


async def traverse(target: str, /, **input: Any) -> Any:
    """`traverse` on the agent whose handler is running."""
    return await current_context().agent.traverse(target, **input)
