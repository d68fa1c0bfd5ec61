"""The traversal `run` of an agent that has instructions or subagents."""

from typing import Annotated, Any

import msgspec

from atfgraph.ai.conversation import Conversation
from atfgraph.ai.tools import Function, Tool, Toolbox, as_text, look_up
from atfgraph.attempt.context import current_attempt
from atfgraph.delegation.brief import AGENT_TAG, cycle_through, name_of, public_description, target_of
from atfgraph.effects.join import Call, join
from atfgraph.effects.memory import Memory
from atfgraph.guardrails.holding import held
from atfgraph.model import Message
from atfgraph.model.question import Question
from atfgraph.node import Node
from atfgraph.wire.steps import StepError

_REMEMBERED_BYTES = 200_000


class SubagentExecution(msgspec.Struct):
    """What became of one request to a subagent."""

    name: str
    status: str
    final_text: str | None = None
    error: StepError | None = None
    step_id: str | None = None


class _Unlisted:
    """Leaves a parameter out of the input schema, without importing Pydantic before it is needed."""

    def __get_pydantic_json_schema__(self, *_: object) -> None:
        from pydantic_core import PydanticOmit

        raise PydanticOmit


async def run(user_message: str, asked_by: Annotated[tuple[str, ...], _Unlisted()] = ()) -> dict[str, Any]:
    """`asked_by` names the agents above, from the first that asked one on another worker."""
    attempt = current_attempt("An agent's loop")
    agent, executions = attempt.program.agent, list[SubagentExecution]()

    async def delegate(asked: list[tuple[Function, Call]]) -> list[str]:
        brief = agent.brief
        if (needed := brief.policy.needed(len(asked))) > len(asked):
            return [f"Error: nothing was started. Ask at least {needed} subagents in the same turn."] * len(asked)
        joined = await join(
            attempt,
            lambda: agent.client,
            [call for _, call in asked],
            brief.policy,
            brief.max_concurrent,
            brief.timeout_seconds,
        )
        answers = []
        for (function, _), outcome in zip(asked, joined.outcomes, strict=True):
            result = function.secrets.hide(outcome.result)
            said = result.get("final_text", result) if isinstance(result, dict) else result
            text = as_text(said) if outcome.status == "completed" else None
            # Without its traceback, which is not for whoever gets this agent's result.
            error = outcome.error and StepError(outcome.error.code, outcome.error.message[:300])
            executions.append(SubagentExecution(function.name, outcome.status, text, error, outcome.step_id))
            answers.append(
                f"No answer ({outcome.status}). {error.message if error else ''}".strip() if text is None else text
            )
        return answers

    history = await _history(agent) if attempt.task.session_id else []
    question = Question.of(agent.model, user_message, instructions=agent.instructions, messages=history)
    # Later turns may have been added by the time of a retry, which must still find the replies that called tools.
    question.known_by["the messages"] = user_message
    toolbox = await _toolbox(agent, [*asked_by, agent.name])
    conversation = Conversation(agent, question, toolbox, agent.brief.max_turns, delegate)
    text = str(await conversation.complete(is_streamed=True))
    if attempt.task.session_id:
        await _remember(agent, [user_message[:_REMEMBERED_BYTES], text[:_REMEMBERED_BYTES]])
    return {"final_text": text, "subagent_executions": executions}


def _conversation(agent: Node) -> str:
    return f"conversation:{agent.name}"


async def _remember(agent: Node, turn: list[str]) -> None:
    """A refused answer is not kept, or the next turn could repeat it."""

    async def append(_: object = None) -> None:
        await Memory.session.append(_conversation(agent), turn)

    if (releases := held.get()) is None:
        await append()
    else:
        releases.append(append)


async def _history(agent: Node) -> list[Message]:
    """Return the session's earlier turns, dropping the oldest once there are too many."""
    turns = await Memory.session.get(_conversation(agent), [])
    kept, size = 0, 0
    while kept < len(turns) and (size := size + len(msgspec.json.encode(turns[-1 - kept]))) <= _REMEMBERED_BYTES:
        kept += 1
    if kept < len(turns):
        turns = turns[len(turns) - kept :]
        await Memory.session.set(_conversation(agent), turns)
    return [
        {"role": role, "content": text}
        for turn in turns
        for role, text in zip(("user", "assistant"), turn, strict=True)
    ]


async def _toolbox(agent: Any, chain: list[str]) -> Toolbox:
    functions = [
        Function(
            handler.name,
            agent.target_for(handler.name),
            handler.description,
            handler.signature.input_schema(),
            secrets=handler.signature.secrets.result,
        )
        for handler in agent.handlers.values()
        if handler.kind == "skill"
    ]
    for subagent in agent.subagents:
        version = None if isinstance(subagent, str) else subagent.version
        function = await look_up(agent, Tool(target_of(subagent), name=name_of(subagent)), version)
        function.is_subagent = True
        if not isinstance(subagent, str) and function.description == public_description(subagent.name):
            function.description = (subagent.instructions or function.description).strip()
        # No one process sees a cycle that crosses workers, so it can be found only on the way round.
        if function.name in chain:
            function.refusal = cycle_through([*chain, function.name])
        elif AGENT_TAG in function.tags and (isinstance(subagent, str) or len(chain) > 1):
            function.bind = {"asked_by": chain}
        functions.append(function)
    return Toolbox(functions)
