"""Pages and workers outlive what daphne and the channel layer end after a day."""

import asyncio
import textwrap

import pytest
from playwright.async_api import expect

from atfgraph import TraversalTimedOut
from tests.console.conftest import is_live, link_for
from tests.support.waiting import until

pytestmark = pytest.mark.own_server(LEASE_SECONDS=15)

SOCKETS_LAST_THREE_SECONDS = """
    import asyncio, uvloop
    asyncio.set_event_loop_policy(uvloop.EventLoopPolicy())  # As the server does before it imports daphne.
    from daphne.server import Server

    def run(self, run=Server.run):
        self.websocket_timeout = 3
        run(self)

    Server.run = run
"""
MEMBERS_LAST_A_SECOND = """
    from channels.layers import InMemoryChannelLayer

    def clean(self, clean=InMemoryChannelLayer._clean_expired):
        self.group_expiry, before = 1, sum(map(len, self.groups.values()))
        clean(self)
        if sum(map(len, self.groups.values())) < before:
            print("A member was forgotten.", flush=True)

    InMemoryChannelLayer._clean_expired = clean
"""


@pytest.fixture
def restart_with(server, tmp_path):
    """Neither is a setting of the server, so its interpreter runs some code as it starts."""

    def restart(code):
        (tmp_path / "sitecustomize.py").write_text(textwrap.dedent(code))
        server.settings["PYTHONPATH"] = str(tmp_path)
        return server.restart()

    return restart


async def test_a_page_and_a_worker_carry_on_when_daphne_closes_their_sockets(
    restart_with, stranger, app, serve, client, caplog
):
    starts, sockets, release = [], [], asyncio.Event()

    @app.skill(max_recoveries=0)
    async def work():
        starts.append(None)
        await release.wait()

    await restart_with(SOCKETS_LAST_THREE_SECONDS)
    await serve(app)
    handle = await client.submit(f"{app.name}.work")
    stranger.on("websocket", lambda socket: sockets.append(socket))
    await stranger.goto(await link_for(client))
    await until(lambda: len(sockets) >= 3 and caplog.text.count("the link closed") >= 2, "both to be closed twice")
    release.set()

    await expect(stranger.locator(f"#run-{handle.id} .c-state")).to_contain_text("completed")
    await is_live(stranger)
    await client.traverse(f"{app.name}.work")
    assert len(starts) == 2


async def test_an_open_page_matches_the_database_after_a_flood_and_being_forgotten_by_its_group(
    restart_with, stranger, app, serve, manual, client, server
):
    @app.skill()
    async def work():
        pass

    async def shown():
        return await stranger.locator("#runs > tr").evaluate_all(
            "rows => rows.map(row => [row.id.slice(4), row.querySelector('.c-state').innerText.match(/[a-z].*/)[0]])"
        )

    await restart_with(MEMBERS_LAST_A_SECOND)
    await serve(app, capacity=200)
    await (absent := await manual(f"{app.name}-absent", queue_timeout_seconds=0.5)).leave()
    await stranger.goto(await link_for(client))
    await is_live(stranger)

    await asyncio.gather(*(client.traverse(f"{app.name}.work") for _ in range(5000)))
    await until(lambda: "was forgotten" in server.log_file.read_text(), "the layer to forget the page")
    with pytest.raises(TraversalTimedOut) as ended:
        await client.traverse(absent.target)

    await expect(stranger.locator(f"#run-{ended.value.step_id} .c-state")).to_contain_text("timed", timeout=30_000)
    rows = await shown()
    stored = server.sql("SELECT id::text, replace(state, '_', ' ') FROM runs_step ORDER BY number DESC LIMIT 50")
    assert [tuple(row) for row in rows] == stored
