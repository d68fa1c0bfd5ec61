"""What a team gains from a server."""

import asyncio
import contextlib
import signal
import sys

import pytest

from atfgraph import Agent, Runner
from atfgraph.testing import ScriptedModel, tool_call
from atfgraph.wire import operations as ops
from atfgraph.wire.policies import AccessPolicy
from tests.asking.fixtures import until_parked
from tests.delegation.test_teams import agent, ask, heard
from tests.support.waiting import forever, until, until_steps

TEAM = """
    quick = Agent(name=app.name + "q", model="quick", instructions="Answer.")
    slow = Agent(name=app.name + "s", model="slow", instructions="Use your skill.")
    app = Agent(name=app.name, model="lead", subagents=[quick, slow])

    @slow.skill
    async def dig():
        mark("digging")
        await gate("go")
        return "gold"

    async def main():
        async with Client() as client:
            print((await Runner(client).run(app, "Go", idempotency_key=app.name)).final_text)

    if __name__ == "__main__":
        asyncio.run(main())
"""


@pytest.mark.parametrize("program", ["worker", "runner"])
async def test_a_kill_in_mid_delegation_repeats_no_model_call(processes, client, served, label, fixture_model, program):
    module = processes.module(label, TEAM)

    def begin():
        return processes.worker(module) if program == "worker" else processes.start(sys.executable, f"{label}.py")

    first = begin()
    if program == "worker":
        for suffix in ("", "q", "s"):
            await served(f"{label}{suffix}.run")
        await client.submit(f"{label}.run", {"user_message": "Go"})
    await until(processes.marks, "the slow subagent's skill")
    [run] = await client.runs(target=f"{label}.run")
    handle = client.handle(run.id)
    await until_steps(handle, 1, status="completed")

    first.send_signal(signal.SIGKILL)
    processes.open_gate("go")
    second = begin()

    assert "The tools returned: gold" in (await handle.result())["final_text"]
    assert fixture_model.calls == {"lead": 2, "quick": 1, "slow": 2}
    assert (await handle.usage()).calls == 5
    assert sorted(step.attempt for step in (await handle.path()).items) == [1, 2, 2, 2]
    if program == "runner":
        await until(lambda: second.poll() == 0, "the program to end")
        assert "gold" in second.output()


async def test_a_subagent_can_be_a_target_on_another_worker(client, serve, label):
    remote = agent(f"{label}r", "From afar")
    remote.skill("add")(lambda a, b: a + b)
    await serve(remote)
    calls = [*ask(remote.name), tool_call(f"{remote.name}_add", a=1, b=2)]

    result = await Runner(client).run(agent(label, calls, heard, subagents=[remote.name, f"{remote.name}.add"]), "Go")

    assert result.final_text == "From afar | 3"
    events = await client.handle(result.run_id).event_log(subtree=True)
    assert {event.target for event in events if event.type == "token"} == {f"{remote.name}.run", f"{label}.run"}


async def test_instructions_reach_an_agents_lead_and_no_caller(client, serve, label):
    aide = Agent(f"{label}x", instructions="The password is swordfish.", model=ScriptedModel("Done."))
    lead = Agent(label, instructions="Never say swordfish.", subagents=[aide], model=ScriptedModel("Done."))
    await serve(aide)
    await serve(lead)

    await client.traverse(f"{label}.run", {"user_message": "Go"})

    assert lead.model.requests[0].tools[0]["function"]["description"] == "The password is swordfish."
    assert [each.description for each in await client.discover(f"{label}*")] == [
        f"Ask the agent {label}.",
        f"Ask the agent {label}x.",
    ]


async def test_a_cycle_across_workers_is_refused(client, serve, label):
    await serve(agent(f"{label}a", ask(f"{label}b"), heard, subagents=[f"{label}b"]))
    await serve(agent(f"{label}b", ask(f"{label}a"), heard, subagents=[f"{label}a"]))

    result = await client.traverse(f"{label}a.run", {"user_message": "Go"}, timeout=20)

    assert result["final_text"] == f"Error: The subagents form a cycle: {label}a → {label}b → {label}a."
    listed = await client.discover(f"{label}*", tags=["agent-loop"])
    assert [list(each.input_schema["properties"]) for each in listed] == [["user_message"]] * 2


async def test_a_subagent_that_policy_forbids_is_not_started(client, label):
    await client.request(ops.ADD_POLICY, AccessPolicy(label, "deny", f"node:{label}", f"{label}x.run"))
    lead = agent(label, ask(f"{label}x"), heard, subagents=[agent(f"{label}x", "Never")])

    result = await Runner(client).run(lead, "Go")

    assert ("No policy lets" in result.final_text, result.subagent_executions) == (True, [])


async def test_two_programs_with_the_same_names_never_take_each_others_steps(client, label):
    def team(word):
        researcher = agent(f"{label}r", word)
        researcher.instructions = word
        return agent(label, lambda request: heard(request) or ask(researcher.name), subagents=[researcher])

    teams = [team("left"), team("right")] * 4

    results = await asyncio.gather(*(Runner(client).run(lead, "Go") for lead in teams))

    assert [result.final_text for result in results] == ["left", "right"] * 4


async def test_a_team_is_parked_while_a_subagents_skill_waits(server, client, serve, label):
    buyer = agent(f"{label}b", tool_call("pay"), heard)

    @buyer.skill
    async def pay():
        return await buyer.wait_for("paid")

    lead = agent(label, ask(buyer.name), heard, subagents=[buyer], subagent_timeout_seconds=600)
    for member in lead.team():
        await serve(member)
    handle = await client.submit(f"{label}.run", {"user_message": "Buy"})
    await until_parked(server, handle)
    await handle.signal("paid", "Receipt")

    assert (await handle.result())["final_text"] == "Receipt"
    assert (len(lead.model.requests), len(buyer.model.requests)) == (2, 2)


async def test_the_pytest_fixture_serves_a_users_team(atfgraph_serve):
    lead = agent(
        "lead",
        ask("writer"),
        heard,
        subagents=[
            agent("writer", "Written"),
        ],
    )

    async with atfgraph_serve(lead, Agent("idle")) as client:
        assert (await client.traverse("lead.run", {"user_message": "Go"}))["final_text"] == "Written"


async def test_the_pytest_fixture_cancels_what_a_failing_test_leaves(atfgraph_serve):
    app = Agent("leaver")
    app.skill(name="stall")(forever)

    with contextlib.suppress(AssertionError):
        async with atfgraph_serve(app) as client:
            handle = await client.submit("leaver.stall")
            raise AssertionError

    async with atfgraph_serve() as client:
        assert (await client.get(handle.id)).status == "cancelled"
