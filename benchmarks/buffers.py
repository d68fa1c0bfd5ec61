"""Count the database pages that each of the engine's statements touches, which a busy machine does not change."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

import psycopg

from atfgraph.testing import LocalServer
from runs.engine import statement

NAMES = {path.stem for path in (Path(statement.__file__).parent / "sql").glob("*.sql")} - {"vacuum", "lock"}
# These run by the clock, so they are counted by the call and not by the operation.
_PERIODIC = {"pulse", "renew_leases", "read_overdue", "read_leftovers", "read_crowded_slots", "read_finished"}
_QUIET_SECONDS = 0.15


class Buffers:
    def __init__(self, server: LocalServer) -> None:
        """Restarts the server, to load `pg_stat_statements` into its embedded database."""
        self._server = server
        with self._connect() as connection:
            connection.execute("ALTER SYSTEM SET shared_preload_libraries = pg_stat_statements")
        server.stop()
        server.start()
        with self._connect() as connection:
            connection.execute("CREATE EXTENSION pg_stat_statements")
            self._names = {_query_id(connection, name): name for name in NAMES}
        self.seen: set[str] = set()
        self.counted: Counter[str] = Counter()

    def _connect(self) -> psycopg.Connection:
        return psycopg.connect((self._server.home.path / "postgres.url").read_text(), autocommit=True)

    def _totals(self) -> tuple[Counter[str], Counter[str]]:
        calls, pages = Counter[str](), Counter[str]()
        with self._connect() as connection:
            query = "SELECT queryid, calls, shared_blks_hit + shared_blks_read FROM pg_stat_statements"
            for query_id, count, touched in connection.execute(query):
                if name := self._names.get(query_id):
                    calls[name] += count
                    pages[name] += touched
        return calls, pages

    async def _totals_at_rest(self) -> tuple[Counter[str], Counter[str]]:
        """Some of an operation's work follows its answer."""
        calls, _ = await asyncio.to_thread(self._totals)
        while True:
            await asyncio.sleep(_QUIET_SECONDS)
            earlier, (calls, pages) = calls, await asyncio.to_thread(self._totals)
            if (calls - earlier).keys() <= _PERIODIC:
                return calls, pages

    def vacuum(self) -> None:
        with self._connect() as connection:
            connection.execute("VACUUM")

    @contextlib.contextmanager
    def closing(self, root_id: str) -> Iterator[None]:
        """Keep a run fenced. The sweep leaves alone a closing that is dated in the future."""
        with self._connect() as connection:
            connection.execute(
                "INSERT INTO runs_closing (step_id, root_id, attached_only, created_at) "
                "VALUES (%s, %s, false, 'infinity')",
                [root_id, root_id],
            )
            yield
            connection.execute("DELETE FROM runs_closing WHERE root_id = %s", [root_id])

    @contextlib.asynccontextmanager
    async def counting(self, operations: int) -> AsyncIterator[None]:
        """Leave in `counted` what each statement touched for one of the block's operations."""
        calls_before, pages_before = await self._totals_at_rest()
        yield
        calls, pages = await self._totals_at_rest()
        calls, pages = calls - calls_before, pages - pages_before
        self.seen |= calls.keys()
        self.counted = Counter(
            {name: pages[name] / (calls[name] if name in _PERIODIC else operations) for name in calls}
        )


def per_operation(counted: Counter[str]) -> float:
    return sum(pages for name, pages in counted.items() if name not in _PERIODIC)


def _query_id(connection: psycopg.Connection, name: str) -> int:
    prepared = statement.sql(name)
    connection.pgconn.prepare(prepared.name, prepared.text)
    arguments = f"({', '.join('NULL' for _ in prepared.names)})" if prepared.names else ""
    ((plans,),) = connection.execute(f"EXPLAIN (VERBOSE, FORMAT JSON) EXECUTE {name} {arguments}")
    return plans[0]["Query Identifier"]
