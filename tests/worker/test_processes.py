"""Workers as processes that crash, freeze and are told to stop."""

import asyncio
import signal

import pytest

from atfgraph import TraversalFailed
from tests.support.waiting import until, until_status


async def test_a_step_that_kills_its_worker_fails_after_max_recoveries(processes, label, served, client):
    module = processes.module(label, "@app.skill(max_recoveries=1)\ndef die(): os._exit(9)")
    workers = [processes.worker(module) for _ in range(3)]
    await until(lambda: all("Serving" in worker.output() for worker in workers), "three workers")

    with pytest.raises(TraversalFailed, match="2 time") as failure:
        await client.traverse(f"{label}.die")
    assert failure.value.code == "lease_lost"
    assert sorted(worker.poll() or 0 for worker in workers) == [0, 9, 9]


WAITER = """
    @app.skill(max_attempts=1, max_recoveries={recoveries})
    async def work():
        mark("started")
        try:
            await gate("go")
        finally:
            mark("unwound")
        return current_context().attempt
"""


async def test_a_step_survives_five_sigterms_with_no_budget_to_spend(processes, label, served, client, transport):
    module, handle = processes.module(label, WAITER.format(recoveries=0)), None
    for count in range(1, 6):
        worker = processes.worker(module, "--grace-seconds", "0")
        await served(f"{label}.work")
        handle = handle or await client.submit(f"{label}.work")
        await until(lambda count=count: processes.marks().count("started") == count, "the handler")
        worker.terminate()
        assert await asyncio.to_thread(worker.wait, 10) == 0
    processes.open_gate("go")
    drained = processes.worker(module, "--drain")

    assert await handle.result() == 6
    assert await asyncio.to_thread(drained.wait, 20) == 0
    assert processes.marks() == ["started", "unwound"] * 6


async def test_sigterm_lets_running_steps_finish_and_claims_no_more(processes, label, served, client, server):
    worker = processes.worker(processes.module(label, WAITER.format(recoveries=0)), "--grace-seconds", "60")
    await served(f"{label}.work")
    running = await client.submit(f"{label}.work")
    await until(processes.marks, "the handler")
    worker.terminate()
    await until(lambda: "Stopping" in worker.output(), "the drain")
    late = await client.submit(f"{label}.work")
    processes.open_gate("go")

    assert await running.result() == 1
    assert await asyncio.to_thread(worker.wait, 10) == 0
    assert (await late.get()).waiting_on.reason == "no_worker"


async def test_a_killed_workers_step_recovers_though_its_twin_starts_at_once(processes, label, served, client):
    module = processes.module(label, WAITER.format(recoveries=1))
    worker = processes.worker(module)
    await served(f"{label}.work")
    handle = await client.submit(f"{label}.work")
    await until(processes.marks, "the handler")
    worker.kill()
    processes.worker(module)
    processes.open_gate("go")

    assert await handle.result() == 2


async def test_a_killed_parent_that_caught_a_failure_takes_the_same_fallback(processes, label, served, client):
    module = processes.module(
        label,
        """
        @app.skill()
        async def book(name: str):
            mark(name)
            if name == "first" and not os.path.exists("go"):
                raise LookupError("sold out")

        @app.traversal()
        async def parent():
            try:
                await app.traverse("book", name="first")
            except TraversalFailed as error:
                await app.traverse("book", name="fallback")
                mark(f"{type(error).__name__} {error.code} {error}")
            await gate("go")
        """,
    )
    worker = processes.worker(module)
    await served(f"{label}.parent")
    handle = await client.submit(f"{label}.parent")
    await until(lambda: len(processes.marks()) == 3, "the fallback")
    worker.kill()
    worker.wait()
    processes.open_gate("go")
    processes.worker(module)
    await handle.result()

    caught = f"TraversalFailed LookupError {label}.book failed with LookupError: sold out"
    assert processes.marks() == ["first", "fallback", caught, caught]


async def test_a_frozen_worker_is_sent_nothing_more_and_gives_up_what_it_lost(
    processes, label, served, client, transport
):
    worker = processes.worker(processes.module(label, WAITER.format(recoveries=1)))
    await served(f"{label}.work")
    handle = await client.submit(f"{label}.work")
    await until(processes.marks, "the handler")
    worker.send_signal(signal.SIGSTOP)
    await until_status(handle, "queued")
    worker.send_signal(signal.SIGCONT)
    await until(lambda: sorted(processes.marks()) == ["started", "started", "unwound"], "the stale handler to stop")
    processes.open_gate("go")

    assert await handle.result() == 2


async def test_a_handler_that_blocks_the_loop_and_its_silent_parent_keep_their_leases(
    processes, label, served, client, server
):
    module = processes.module(
        label,
        f"""
        @app.skill(max_recoveries=0)
        async def block():
            mark("blocking")
            time.sleep({5 * server.lease})
            return current_context().attempt

        @app.traversal(max_recoveries=0)
        async def parent():
            return [await app.traverse("block"), current_context().attempt]

        @app.skill(max_recoveries=0)
        async def neighbour():
            return current_context().attempt
        """,
    )
    processes.worker(module)
    await served(f"{label}.parent")
    parent = await client.submit(f"{label}.parent")
    await until(processes.marks, "the block")

    assert await client.traverse(f"{label}.neighbour") == 1
    assert await parent.result() == [1, 1]


async def test_hung_threads_are_counted_and_do_not_block_the_exit(processes, label, served, client):
    module = processes.module(
        label,
        """
        @app.skill(timeout_seconds=0.05, queue_timeout_seconds=None)
        def hang():
            time.sleep(3600)

        @app.skill()
        def quick():
            return "ok"
        """,
    )
    worker = processes.worker(module)
    await served(f"{label}.hang")

    async def hang(count):
        failures = await asyncio.gather(
            *(client.traverse(f"{label}.hang") for _ in range(count)), return_exceptions=True
        )
        assert {failure.code for failure in failures} == {"handler_timeout"}

    await hang(40)
    assert await client.traverse(f"{label}.quick") == "ok"
    await hang(24)
    await until(lambda: "claims nothing until one returns" in worker.output(), "the worker to say why")
    worker.terminate()
    assert await asyncio.to_thread(worker.wait, 10) == 0


@pytest.mark.own_server
async def test_a_worker_may_start_before_the_server(processes, label, client, server, served):
    await asyncio.to_thread(server.stop)
    server.home.key_file.unlink()
    server.home.address_file.unlink()
    worker = processes.worker(processes.module(label, "app.skill(name='work')(lambda: 'ok')"))
    await until(lambda: "Trying again" in worker.output(), "the worker to say that it is waiting")
    await asyncio.to_thread(server.start)
    await served(f"{label}.work")

    handle = await client.submit(f"{label}.work")
    assert await handle.result() == "ok"


@pytest.mark.parametrize(
    ("module", "environment", "words"),
    [
        ("absent:app", {}, 'no module "absent"'),
        ("node:ap", {}, "It has: app"),
        ("node:app", {"ATFGRAPH_API_KEY": "atfg_wrong"}, "missing, wrong or revoked"),
    ],
)
async def test_a_worker_that_cannot_serve_says_why_and_exits(processes, server, module, environment, words):
    processes.module("node", "")
    worker = processes.worker(module, **environment)

    assert await asyncio.to_thread(worker.wait, 20) == 1
    assert words in worker.output()
    assert "Traceback" not in worker.output()
    assert "atfg_wrong" not in worker.output()


async def test_a_drain_keeps_subagents_for_as_long_as_their_lead_has_work(processes, label, client):
    module = processes.module(
        label,
        f"""
        from atfgraph.testing import ScriptedModel, tool_call

        async def after_they_have_been_idle(_):
            await asyncio.sleep(0.3)
            return tool_call("{label}-aide", user_message="Help")

        aide = Agent("{label}-aide", instructions="Help.", model=ScriptedModel("Helped."))
        app = Agent("{label}", subagents=[aide], model=ScriptedModel(after_they_have_been_idle, "Done."))
        """,
    )
    assert await asyncio.to_thread(processes.worker(module, "--drain").wait, 20) == 0
    handle = await client.submit(f"{label}.run", {"user_message": "Go"})

    assert await asyncio.to_thread(processes.worker(module, "--drain").wait, 20) == 0
    assert (await handle.result(timeout=0))["subagent_executions"][0]["final_text"] == "Helped."
