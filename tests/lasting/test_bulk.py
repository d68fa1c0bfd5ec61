"""Cancelling and retrying many runs."""

import asyncio
import json
import signal

import pytest

from atfgraph import ConflictError, NotFound
from atfgraph.wire import operations as ops
from atfgraph.wire.access import KeyRequest
from atfgraph.wire.bulk import BulkRequest, CountBulk
from atfgraph.wire.policies import AccessPolicy, PolicyRequest, RatePolicy
from atfgraph.wire.steps import Prune, Retry, RunFilter
from tests.support.processes import ATFG, atfg
from tests.support.waiting import until


def count(client, action, run_ids=None, **filters):
    return client.request(ops.COUNT_BULK, CountBulk(action, RunFilter(**filters), run_ids))


async def reached(client, bulk, condition=lambda bulk: bulk.has_ended):
    async def check():
        found = await client.request(ops.GET_BULK, BulkRequest(bulk.id))
        return condition(found) and found

    return await until(check, "the bulk action to get there")


async def carried_out(client, bulk):
    return await reached(client, await client.request(ops.START_BULK, BulkRequest(bulk.id)))


@pytest.fixture
async def worker(manual):
    return await manual()


@pytest.fixture
def cancelled(worker, client):
    async def make(number, client=client, **options):
        handles = [await client.submit(worker.target, **options) for _ in range(number)]
        await asyncio.gather(*(each.cancel() for each in handles))
        return handles

    return make


@pytest.fixture
def held_up(worker, client, cancelled, label):
    """A retry of five runs that a rate policy has halted after two."""

    async def begin(asker=client):
        await cancelled(5)
        await client.request(ops.ADD_RATE_POLICY, RatePolicy(label, 2, 3600, target=worker.target))
        bulk = await asker.request(ops.START_BULK, BulkRequest((await count(asker, "retry", node=label)).id))
        return await reached(client, bulk, lambda bulk: bulk.holdup)

    return begin


async def retried_ids(client, label):
    return sorted(run.retry_of for run in await client.runs(node=label, limit=None) if run.retry_of)


async def test_only_the_runs_that_were_counted_are_acted_on(worker, client, label):
    older = [await client.submit(worker.target) for _ in range(5)]
    counted, ending = [await client.submit(worker.target, priority=priority) for priority in (2, 1)]
    _, task = await worker.claim(), await worker.claim()
    bulk = await count(client, "cancel", node=label, status="running")
    await worker.complete(task)
    await worker.claim_all(5)

    ended = await carried_out(client, bulk)

    assert ended.progress == "Cancelled 1 of 2. 1 had already ended."
    statuses = [(await each.get()).status for each in (counted, ending, *older)]
    assert statuses == ["cancelled", "completed"] + ["running"] * 5


async def test_each_piece_of_work_is_retried_once_and_from_its_latest_run(worker, client, cancelled, label):
    first = await cancelled(3)
    await carried_out(client, await count(client, "retry", node=label))
    assert (await count(client, "retry", node=label)).total == 0
    succeeded = await worker.claim()
    await worker.complete(succeeded)
    second = [run.id for run in await client.runs(node=label, status="queued")]
    await carried_out(client, await count(client, "cancel", node=label))

    again = await carried_out(client, await count(client, "retry", node=label))

    assert (again.done, again.already_retried) == (2, 3)
    assert await retried_ids(client, label) == sorted([each.id for each in first] + second)


async def test_overlapping_retries_on_two_servers_make_one_new_run_each(client, elsewhere, cancelled, label):
    handles = await cancelled(150)
    askers = [client, elsewhere, client]
    counted = [await count(each, "retry", node=label) for each in askers]

    ended = await asyncio.gather(*map(carried_out, askers, counted))

    assert [each.done + each.skipped for each in ended] == [150] * 3
    assert await retried_ids(client, label) == sorted(each.id for each in handles)


async def test_a_run_that_is_retried_by_hand_after_the_count_is_skipped(client, cancelled, label):
    (handle,) = await cancelled(1)
    bulk = await count(client, "retry", node=label)
    new = await handle.retry()

    assert (await carried_out(client, bulk)).progress == "Retried 0 of 1. 1 no longer needed it."
    with pytest.raises(ConflictError, match=f"as run {new.id}, which is queued"):
        await client.request(ops.RETRY, Retry(handle.id, once=True))


async def test_of_two_retries_of_one_run_only_the_newer_counts_and_neither_once_one_has_completed(
    worker, client, cancelled, label
):
    failing, succeeding = await cancelled(2)
    await succeeding.retry()
    await worker.complete(await worker.claim())
    _, newer, _ = retries = [await each.retry() for each in (failing, failing, succeeding)]
    await asyncio.gather(*(each.cancel() for each in retries))

    ended = await carried_out(client, await count(client, "retry", node=label))

    assert (ended.done, ended.already_retried) == (1, 4)
    assert (await client.runs(node=label))[0].retry_of == newer.id


async def test_erasing_a_retry_that_succeeded_does_not_bring_its_work_back(worker, client, cancelled, label, server):
    (handle,) = await cancelled(1)
    await handle.retry()
    await worker.complete(await worker.claim())
    assert (await client.request(ops.PRUNE, Prune(node=label, status="completed"))).runs == 1

    bulk = await count(client, "retry", node=label)

    assert (bulk.total, bulk.already_retried) == (0, 1)
    await client.request(ops.PRUNE, Prune(node=label))
    assert not server.sql("SELECT FROM runs_erasedretry WHERE retry_of = %s", handle.id)


async def test_a_completed_run_is_retried_only_if_it_is_asked_for_and_put_up_with_a_failure(app, serve, client):
    broken = ["b"]

    @app.skill()
    async def leaf(name: str):
        assert name not in broken
        return name

    @app.traversal()
    async def batch(names: str):
        return (await app.join([("leaf", {"name": name}) for name in names], "allow_optional_failures")).results

    await serve(app)
    flawed, _ = [await client.submit(f"{app.name}.batch", {"names": names}) for names in ("ab", "xy")]
    await until(lambda: has_completed(client, app.name, 2), "both runs")
    broken.clear()

    assert json.loads((await atfg("retry", "--node", app.name, "--json")).stdout)["matched"] == 0
    done = json.loads((await atfg("retry", "--node", app.name, "--status", "completed", "--json")).stdout)["done"]
    assert list(done) == [flawed.id]
    assert await client.handle(done[flawed.id]).result() == ["a", "b"]


async def has_completed(client, node, number):
    return len(await client.runs(node=node, status="completed")) == number


async def test_a_sessions_turns_are_retried_in_their_order(client, cancelled, label):
    handles = await cancelled(20, session_id=label)

    await carried_out(client, await count(client, "retry", node=label))

    assert [run.retry_of for run in await client.turns(label)][20:] == [each.id for each in handles]


@pytest.mark.own_server
async def test_a_bulk_action_waits_out_a_rate_and_outlives_its_server(client, held_up, server, label):
    bulk = await held_up()
    assert (bulk.done, f'rate policy "{label}"' in bulk.holdup) == (2, True)

    await server.restart(signal.SIGKILL)
    await client.request(ops.REMOVE_POLICY, PolicyRequest(label))
    server.move_clock(20)

    assert (await reached(client, bulk)).progress == "Retried 5 of 5."
    assert len(set(retried := await retried_ids(client, label))) == len(retried) == 5


async def test_a_bulk_action_ends_with_the_key_that_began_it(client, client_for, held_up, label):
    operator = await client_for("operator")
    bulk = await held_up(operator)

    await client.request(ops.REVOKE_KEY, KeyRequest(operator.key.name))
    await client.request(ops.REMOVE_POLICY, PolicyRequest(label))

    assert (
        await reached(client, bulk)
    ).progress == f'Retried 2 of 5. Stopped: The key "{operator.key.name}" is revoked.'


async def test_a_caller_reaches_only_its_own_runs(client_for, cancelled, label):
    caller = await client_for("caller")
    others = await cancelled(2)
    await cancelled(1, client=caller)

    assert (await count(caller, "retry", node=label)).total == 1
    assert (await count(caller, "retry", [each.id for each in others])).total == 0


@pytest.mark.own_server
async def test_a_count_that_is_not_started_is_dropped_after_an_hour(client, cancelled, server, label):
    await cancelled(2)
    bulk = await count(client, "retry", node=label)

    server.move_clock(3601)

    await until(lambda: not server.sql("SELECT FROM runs_bulkrun"), "the set to be dropped")
    with pytest.raises(NotFound, match="count again"):
        await carried_out(client, bulk)


async def test_the_cli_cancels_and_retries_all_that_match(worker, client, server):
    await asyncio.gather(*(client.submit(worker.target, labels={"half": str(n % 2)}) for n in range(240)))
    chosen, scope = (
        ("--target", worker.target, "--label", "half=1"),
        f"all runs with target {worker.target}, label half=1",
    )

    assert (await atfg("cancel", *chosen, "--dry-run")).stdout == f"Would cancel 120 of {scope}.\n"
    assert (await atfg("cancel", *chosen)).stdout == "Cancelled 120 of 120.\n"
    assert len(json.loads((await atfg("retry", *chosen, "--status", "cancelled", "--json")).stdout)["done"]) == 120
    assert (await atfg("retry", *chosen)).stdout == "Retried 0 of 0. That leaves out 120 retried already.\n"
    assert len(await client.runs(target=worker.target, status="queued", limit=None)) == 240
    assert (await atfg("cancel")).returncode == 2
    audited = "SELECT detail FROM policies_auditentry WHERE action = 'runs.cancelled' AND subject = %s"
    assert server.sql(audited, scope) == [("Cancelled 120 of 120.",)]


async def test_the_cli_names_the_runs_that_were_refused(worker, client, cancelled, label):
    (handle,) = await cancelled(1)
    await client.request(ops.ADD_POLICY, AccessPolicy(label, "deny", "*", worker.target))

    finished = await atfg("retry", "--node", label)

    assert (finished.returncode, finished.stdout.startswith("Retried 0 of 1. 1 refused")) == (1, True)
    assert finished.stderr.startswith(f"{handle.id}: key:admin may not call")


async def test_an_interrupted_command_says_how_to_stop_what_goes_on(worker, client, cancelled, processes, label):
    await cancelled(3)
    await client.request(ops.ADD_RATE_POLICY, RatePolicy(label, 1, 3600, target=worker.target))
    command = processes.start(ATFG, "retry", "--node", label)
    await until(lambda: "Waiting:" in command.output(), "the rate to be reached")

    command.send_signal(signal.SIGINT)

    bulk_id = await until(lambda: command.output().partition("atfg stop ")[2].strip(), "the advice")
    assert (await atfg("stop", bulk_id)).stdout == "Retried 1 of 3. Stopped by key:admin.\n"
