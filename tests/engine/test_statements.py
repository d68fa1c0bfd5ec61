"""The SQL files."""

import asyncio
from pathlib import Path

import psycopg
import pytest

from runs.engine import pipeline, statement

NAMES = sorted(path.stem for path in (Path(statement.__file__).parent / "sql").glob("*.sql"))


@pytest.mark.parametrize("name", NAMES)
def test_every_statement_is_valid_and_is_used(server, name):
    with psycopg.connect(server.database_url) as connection:
        assert connection.pgconn.prepare(b"", statement.sql(name).text).error_message.decode() == ""
    assert any(f'"{name}"' in path.read_text() for path in Path(statement.__file__).parent.parent.rglob("*.py"))


def whole_scans(plan):
    if plan["Node Type"].endswith("Scan") and "Relation Name" in plan and "Index Cond" not in plan:
        yield plan["Relation Name"]
    for below in plan.get("Plans", ()):
        yield from whole_scans(below)


@pytest.mark.own_server
@pytest.mark.parametrize("history", ["none", "one wide run", "only roots"])
async def test_no_plan_reads_all_of_history_whatever_the_statistics(app, serve, client, server, history):
    app.skill(name="leaf")(lambda n: n)

    @app.traversal()
    async def wide():
        await asyncio.gather(*(app.traverse("leaf", n=n) for n in range(3000)))

    await serve(app)
    if history == "one wide run":
        await client.traverse(f"{app.name}.wide")
    elif history == "only roots":
        await asyncio.gather(*(client.traverse(f"{app.name}.leaf", {"n": n}) for n in range(3000)))
    scans = set()
    with psycopg.connect(server.database_url, autocommit=True) as connection:
        connection.execute("VACUUM ANALYZE")  # An empty table then looks free to read, whichever way.
        connection.execute(pipeline.SESSION)
        for name in set(NAMES) - {"vacuum", "lock"}:
            prepared = statement.sql(name)
            connection.pgconn.prepare(prepared.name, prepared.text)
            arguments = f"({', '.join('NULL' for _ in prepared.names)})" if prepared.names else ""
            ((explained,),) = connection.execute(f"EXPLAIN (FORMAT JSON) EXECUTE {name} {arguments}")
            scans |= {(name, table) for table in whole_scans(explained[0]["Plan"])}

    growing = {"runs_step", "runs_event", "runs_attempt", "runs_record", "runs_blob", "runs_modelcall"}
    growing |= {"runs_wait", "runs_signal", "runs_listener", "runs_turn", "runs_memoryfloor"}
    assert {(name, table) for name, table in scans if table in growing} == set()
