"""How an agent delegates, and whether its team makes sense."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self, TypeVar

from atfgraph.errors import AtfgraphError
from atfgraph.joins.policy import JoinPolicy

AGENT_TAG = "agent-loop"  # On the `run` of every agent that has instructions or subagents.


class Member(Protocol):
    """An agent, as its team sees it."""

    name: str
    handlers: dict[str, Any]

    @property
    def subagents(self) -> Sequence[Self | str]: ...


M = TypeVar("M", bound=Member)


class BadTeam(AtfgraphError, ValueError):
    code = "bad_team"


def cycle_through(names: list[str]) -> str:
    return f"The subagents form a cycle: {' → '.join(names)}."


def public_description(name: str) -> str:
    """Not its instructions, since anyone who may call an agent can read this."""
    return f"Ask the agent {name}."


def target_of(subagent: Member | str) -> str:
    label = subagent if isinstance(subagent, str) else subagent.name
    return label if "." in label else f"{label}.run"


def name_of(subagent: Member | str) -> str:
    """The name that a model knows it by. A label alone stands for that node's `run`."""
    return subagent.removesuffix(".run").replace(".", "_") if isinstance(subagent, str) else subagent.name


@dataclass(frozen=True, slots=True)
class Brief:
    policy: JoinPolicy
    max_concurrent: int | None
    timeout_seconds: float | None
    max_turns: int

    def check(self, agent: Member) -> None:
        names = [name_of(each) for each in agent.subagents]
        for name in {agent.name} & set(names) or {name for name in names if names.count(name) > 1}:
            raise BadTeam(f'The name "{name}" appears twice among "{agent.name}" and its subagents.')
        for each in agent.subagents:
            if not isinstance(each, str) and "run" not in each.handlers:
                raise BadTeam(f'The subagent "{each.name}" needs instructions, or a capability run(user_message).')
        if names:
            self.policy.check(len(names))
        if min(self.max_turns, 1 if self.max_concurrent is None else self.max_concurrent) < 1:
            raise BadTeam("max_turns and max_concurrent_subagents must be at least 1.")
        list(self.members(agent))

    @staticmethod
    def members(lead: M) -> Iterator[M]:
        """One agent may serve several leads, but never, however indirectly, itself."""
        seen: dict[str, M] = {}

        def walk(agent: M, above: list[str]) -> Iterator[M]:
            if seen.get(agent.name, agent) is not agent:
                raise BadTeam(f'Two different agents in the team of "{lead.name}" have the name "{agent.name}".')
            if agent.name in above:
                raise BadTeam(cycle_through([*above, agent.name]))
            if agent.name not in seen:
                seen[agent.name] = agent
                yield agent
                for each in agent.subagents:
                    if not isinstance(each, str):
                        yield from walk(each, [*above, agent.name])
                    elif name_of(each) in above:
                        raise BadTeam(cycle_through([*above, agent.name, name_of(each)]))

        return walk(lead, [])
