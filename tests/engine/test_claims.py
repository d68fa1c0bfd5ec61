"""Who runs next."""

import asyncio
import json

import pytest

from atfgraph import current_context
from tests.support.waiting import until, until_status


async def test_claims_go_by_priority_then_depth_then_age(manual, client):
    worker = await manual()
    await client.submit(worker.target)
    parent = await worker.claim()
    old, young, urgent = [await client.submit(worker.target, priority=priority) for priority in (0, 0, 5)]
    deep = await worker.child(parent, "a")

    assert [(await worker.claim()).step_id for _ in range(4)] == [urgent.id, deep.id, old.id, young.id]


async def test_callers_take_turns_whatever_their_backlog_and_priority(manual, client, client_for):
    worker, other = await manual(), await client_for("caller")
    await asyncio.gather(*(client.submit(worker.target, priority=9) for _ in range(200)))
    lone = await other.submit(worker.target)

    assert lone.id in [(await worker.claim()).step_id for _ in range(2)]


async def test_a_lent_permit_takes_only_deeper_steps(manual, client):
    worker = await manual()
    await client.submit(worker.target)
    parent = await worker.claim()
    await client.submit(worker.target, priority=9)
    child = await worker.child(parent, "a")

    assert [task.step_id for task in await worker.claim_all(5, deeper_than=0)] == [child.id]


async def test_root_session_turns_are_serialized_children_bypass(app, serve, client, transport):
    story, both_children = [], asyncio.Barrier(2)

    @app.skill()
    async def child(side: str):
        await both_children.wait()

    @app.traversal()
    async def turn(n: int):
        story.append(("begin", n, current_context().session_id))
        await asyncio.gather(app.traverse("child", side="a"), app.traverse("child", side="b"))
        story.append(("end", n, current_context().session_id))

    await serve(app)
    turns = [client.traverse(f"{app.name}.turn", {"n": n}, session_id=app.name, priority=n) for n in range(4)]
    await asyncio.gather(*turns)

    assert story == [(word, n, app.name) for n in range(4) for word in ("begin", "end")]


async def test_a_session_belongs_to_its_caller_and_moves_on_however_a_turn_ends(manual, client, client_for, label):
    worker, other = await manual(), await client_for("caller")
    first, second, third, fourth = [await client.submit(worker.target, session_id=label) for _ in range(4)]
    foreign = await other.submit(worker.target, session_id=label)

    tasks = {task.step_id: task for task in await worker.claim_all(5)}
    assert tasks.keys() == {first.id, foreign.id}
    reason = (await third.get()).waiting_on
    assert (reason.reason, reason.step_ids) == ("session", [first.id])
    await third.cancel()
    assert await worker.claim_all(5) == []
    await worker.fail(tasks[first.id])
    assert (await worker.claim()).step_id == second.id
    await second.cancel()
    assert (await worker.claim()).step_id == fourth.id


@pytest.mark.own_server(LEASE_SECONDS=60)
async def test_plans_made_on_an_empty_database_hold_when_it_has_grown(manual, client, server):
    """Counts the rows that PostgreSQL reads, which no load on the machine can change."""
    worker = await manual()

    async def one_run():
        handle = await client.submit(worker.target, priority=1)
        (parent,) = await worker.claim_all(1)
        await worker.child(parent, "a")
        (child,) = await worker.claim_all(1)
        await worker.progress(child, 1)
        await worker.complete(child)
        await worker.complete(parent)
        await handle.result()

    def rows_read():
        return server.value("""
            SELECT (SELECT sum(seq_tup_read) FROM pg_stat_user_tables WHERE relname LIKE 'runs%')
                + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes WHERE relname ~ '^runs_(?!server)')
        """)

    def steps_updated():
        return server.value("SELECT n_tup_upd FROM pg_stat_user_tables WHERE relname = 'runs_step'")

    for (table,) in server.sql("SELECT tablename FROM pg_tables WHERE tablename LIKE 'runs%'"):
        server.sql(f"ALTER TABLE {table} SET (autovacuum_enabled = off); ANALYZE {table}")
    await one_run()
    await asyncio.gather(*(client.submit(worker.target) for _ in range(9000)))
    await until(
        lambda: server.value("SELECT n_tup_ins FROM pg_stat_user_tables WHERE relname = 'runs_step'") == 9002, "counts"
    )
    read, updated = rows_read(), steps_updated()
    await one_run()
    await until(lambda: steps_updated() >= updated + 6, "the counts of the second run")

    assert rows_read() - read < 1000
    assert len(await worker.claim_all(1)) == 1
    assert server.value("SELECT count(*) FROM runs_lease") == 1


@pytest.mark.server_logs_errors
async def test_an_operation_that_breaks_its_statement_fails_alone(manual, client, server, label):
    worker = await manual()
    server.sql(f"ALTER TABLE runs_step ADD CONSTRAINT {label} CHECK (session_id <> '{label}') NOT VALID")
    try:
        calls = (client.submit(worker.target, session_id=label if n == 13 else None) for n in range(40))
        answers = await asyncio.gather(*calls, return_exceptions=True)
    finally:
        server.sql(f"ALTER TABLE runs_step DROP CONSTRAINT {label}")

    assert [n for n, answer in enumerate(answers) if isinstance(answer, Exception)] == [13]
    assert answers[13].status == 500
    assert len(await worker.claim_all(100)) == 39


async def test_a_run_larger_than_one_batch_is_fenced_at_once_and_cancelled_whole(app, serve, client, server):
    started = []

    @app.skill()
    async def stall(n: int):
        started.append(n)
        await asyncio.Event().wait()

    @app.traversal()
    async def parent():
        await asyncio.gather(*(app.traverse("stall", n=n) for n in range(6000)))

    await serve(app, capacity=4)
    handle = await client.submit(f"{app.name}.parent")
    await until(
        lambda: server.value("SELECT step_count FROM runs_step WHERE id = %s", handle.id) == 6001, "the children"
    )
    await until(lambda: len(started) == 4, "four to start")
    await handle.cancel()
    await until(lambda: not server.sql("SELECT FROM runs_closing WHERE root_id = %s", handle.id), "the closing")

    path = await handle.path()
    assert (len(path.items), {step.status for step in path.items}) == (6001, {"cancelled"})
    assert sum(step.attempt for step in path.items) == 5


async def test_a_closing_that_its_server_left_unfinished_fences_the_run_until_the_sweep_finishes_it(
    manual, client, server
):
    worker = await manual()
    handle = await client.submit(worker.target)
    parent = await worker.claim()
    doomed = await worker.child(parent, "doomed")
    task = await worker.claim()
    below = await worker.child(task, "below")
    error = json.dumps({"code": "cancelled"}).encode()
    server.sql(
        "UPDATE runs_step SET state = 'cancelled', error = %s, finished_at = now() WHERE id = %s", error, doomed.id
    )
    server.sql("INSERT INTO runs_closing VALUES (DEFAULT, %s, %s, false, atf_now())", doomed.id, handle.id)

    assert await worker.claim_all(1) == []
    renewing = asyncio.ensure_future(until(lambda: _holds_nothing_of(worker, parent), "the parent's result"))
    await worker.complete(parent, "unharmed")
    await renewing
    await until_status(client.handle(below.id), "cancelled")
    assert await handle.result() == "unharmed"


async def _holds_nothing_of(worker, task):
    return task.lease_token not in (await worker.renew()).held


async def test_turns_that_arrive_together_see_each_other(manual, client, label):
    worker = await manual()

    def turn(session, **options):
        return client.submit(worker.target, session_id=label + session, **options)

    done = await turn("a", idempotency_key=label)
    await worker.complete(await worker.claim())
    _, after_repeat, first, rejected, second = await asyncio.gather(
        turn("a", idempotency_key=label),
        turn("a"),
        turn("b"),
        turn("b", if_busy="reject"),
        turn("b"),
        return_exceptions=True,
    )

    assert ((await done.get()).status, rejected.code) == ("completed", "session_busy")
    assert {task.step_id for task in await worker.claim_all(8)} == {after_repeat.id, first.id}
    assert (await second.get()).waiting_on.step_ids == [first.id]
