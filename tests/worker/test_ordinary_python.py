"""What ordinary Python does in a handler: forks, odd exceptions, and Django's connections."""

import asyncio

import pytest

from atfgraph import BudgetExceeded, RetryableError, TraversalFailed, current_context
from atfgraph.attempt import failures
from atfgraph.blocking import Caller
from tests.support.waiting import until

FORKS = """
    import multiprocessing, signal, sys
    from concurrent.futures import ProcessPoolExecutor

    fork = multiprocessing.get_context("fork")

    @app.skill()
    def signalled(number: int):
        children = [fork.Process(target=signal.pause) for _ in range(10)]
        for child in children:
            child.start()
            os.kill(child.pid, number)  # Before it has run anything.
            child.join()
        return sorted({child.exitcode for child in children})

    @app.skill()
    def pool(method: str):
        with multiprocessing.get_context(method).Pool(2) as processes:
            busy = processes.apply_async(signal.pause)
            return processes.map(abs, [-1, -2]), busy.ready()

    @app.skill()
    async def executor():
        with ProcessPoolExecutor(1, fork) as processes:
            return await asyncio.get_running_loop().run_in_executor(processes, abs, -3)

    @app.skill()
    async def program():
        child = await asyncio.create_subprocess_exec(sys.executable, "-c", "import signal; signal.pause()")
        child.terminate()
        return await child.wait()

    @app.skill()
    def bare(status: int):
        if child := os.fork():
            return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if status == 1:
            raise LookupError("in the child")
        return sys.exit(status) if status else "the child's"

    @app.skill()
    async def bare_on_the_loop(status: int):
        return bare(status)
"""


async def test_ending_a_forked_child_ends_only_that_child(processes, label, served, client):
    worker = processes.worker(processes.module(label, FORKS))
    await served(f"{label}.pool")

    assert await client.traverse(f"{label}.signalled", {"number": 15}) == [-15]
    for method in ("fork", "spawn"):
        assert await client.traverse(f"{label}.pool", {"method": method}) == [[1, 2], False]
    assert await client.traverse(f"{label}.executor") == 3
    assert await client.traverse(f"{label}.program") == -15
    for name in ("bare", "bare_on_the_loop"):
        assert [await client.traverse(f"{label}.{name}", {"status": n}) for n in (0, 1, 7)] == [0, 1, 7]

    assert "Stopping" not in worker.output()
    worker.terminate()
    assert await asyncio.to_thread(worker.wait, 10) == 0


class NoProblems(Exception):
    def __len__(self):
        return 0


def object_falsely():
    raise NoProblems("empty, and still an error")


async def test_a_falsy_exception_is_an_exception(app, serve, client):
    app.skill(name="on_a_thread")(object_falsely)

    @app.skill()
    async def in_once():
        await app.once("check", object_falsely)

    @app.skill()
    def through_a_blocking_call():
        Caller().wait(app.once("check", object_falsely))

    await serve(app)
    for name in app.handlers:
        with pytest.raises(TraversalFailed, match="still an error"):
            await client.traverse(f"{app.name}.{name}")


async def test_a_task_group_whose_errors_may_all_be_retried_is_retried(app, serve, client):
    async def fail_at_first(error):
        if current_context().attempt == 1:
            raise error

    @app.skill(max_attempts=2, retry_on=OSError)
    async def fetch():
        async with asyncio.TaskGroup() as group:
            for error in (ConnectionError(), RetryableError("busy")):
                group.create_task(fail_at_first(error))
        return current_context().attempt

    await serve(app)
    assert await client.traverse(f"{app.name}.fetch") == 2


@pytest.mark.parametrize(
    ("errors", "retry_on", "is_retried"),
    [
        ([OSError(), ExceptionGroup("inner", [OSError(), OSError()])], OSError, True),
        ([OSError(), ValueError()], OSError, False),
        ([OSError(), ValueError()], ExceptionGroup, True),
        ([OSError(), BudgetExceeded("spent")], Exception, False),
    ],
)
def test_a_group_is_retried_only_if_each_of_its_errors_would_be(errors, retry_on, is_retried):
    assert failures.describe(ExceptionGroup("outer", errors), (retry_on,)).retryable is is_retried


def test_a_group_waits_for_the_longest_delay_in_it():
    errors = [OSError(), OSError(), OSError()]
    errors[0].retry_after, errors[1].retry_after = 2, 5

    assert failures.retry_after(ExceptionGroup("outer", errors)) == 5


DJANGO = """
    import dj_database_url, django
    from asgiref.sync import sync_to_async
    from django.conf import settings
    from django.db import connection

    settings.configure(DATABASES={"default": dj_database_url.parse(os.environ["URL"]) | %r})
    django.setup()

    @app.skill()
    def blocking():
        with connection.cursor() as cursor:
            return cursor.execute("SELECT pg_backend_pid()").fetchone()[0]

    @app.skill()
    async def awaiting():
        return await sync_to_async(blocking)()

    @app.skill()
    async def twice():
        mark(await sync_to_async(blocking)())
        await gate("go")
        return await sync_to_async(blocking)()
"""


@pytest.fixture
def django_worker(processes, label, served, server):
    async def start(**options):
        processes.worker(processes.module(label, DJANGO % options), URL=server.database_url)
        await served(f"{label}.blocking")

    return start


def is_connected(server, backend):
    return server.value("SELECT count(*) FROM pg_stat_activity WHERE pid = %s", backend)


@pytest.mark.parametrize("name", ["blocking", "awaiting"])
async def test_a_django_connection_is_closed_after_its_step(django_worker, label, client, server, name):
    await django_worker()

    for _ in range(2):
        backend = await client.traverse(f"{label}.{name}")
        await until(lambda backend=backend: not is_connected(server, backend), "the connection to close")


@pytest.mark.parametrize("name", ["blocking", "awaiting"])
async def test_a_lasting_django_connection_is_kept_until_it_breaks(django_worker, label, client, server, name):
    await django_worker(CONN_MAX_AGE=None, CONN_HEALTH_CHECKS=True)
    first = await client.traverse(f"{label}.{name}")
    assert await client.traverse(f"{label}.{name}") == first

    server.sql("SELECT pg_terminate_backend(%s, 10000)", first)

    assert await client.traverse(f"{label}.{name}") != first


async def test_a_connection_that_async_steps_share_is_closed_only_if_broken(
    django_worker, processes, label, client, server
):
    await django_worker()
    long = await client.submit(f"{label}.twice")
    (first,) = map(int, await until(processes.marks, "the first query"))
    assert [await client.traverse(f"{label}.awaiting") for _ in range(2)] == [first] * 2

    server.sql("SELECT pg_terminate_backend(%s, 10000)", first)
    with pytest.raises(TraversalFailed, match="OperationalError"):
        await client.traverse(f"{label}.awaiting")
    processes.open_gate("go")

    assert await long.result() != first
