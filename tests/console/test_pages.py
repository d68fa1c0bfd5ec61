"""Nodes, approvals and sessions."""

from typing import Literal

from playwright.async_api import expect

from atfgraph.demo import TRIP, fares, hotels, trip, weather
from tests.console.conftest import is_live, post
from tests.support.waiting import until_status


async def test_a_run_starts_from_its_schema_or_from_an_earlier_input(page, app, serve, client):
    seen = []

    @app.skill()
    async def book(city: str, seat: Literal["aisle", "window"], extras: list[int], nights: int = 3, pets: bool = True):
        seen.append((city, seat, extras, nights, pets))

    await serve(app)
    await page.goto(f"/nodes/{app.name}/")
    await expect(page.locator("#workers")).to_contain_text("0 of 8")
    await page.get_by_role("link", name="Start a run").click()
    await page.get_by_label("city").fill("007")
    await page.get_by_label("seat").select_option("window")
    await page.get_by_label("pets").select_option("false")
    await page.get_by_label("extras").fill("[1,")
    await page.get_by_role("button", name="Start the run").click()
    await expect(page.get_by_text("This is not JSON")).to_be_visible()
    await page.get_by_label("extras").fill("[1, 2]")
    await page.get_by_role("button", name="Start the run").click()
    await expect(page.locator("#run-state")).to_have_text("completed")
    await page.get_by_role("link", name="Run again").click()
    await page.get_by_role("button", name="Start the run").click()
    await expect(page.locator("#run-state")).to_have_text("completed")

    assert seen == [("007", "window", [1, 2], 3, False)] * 2
    await page.goto(f"/nodes/{app.name}/")
    await page.get_by_role("button", name="Pause").click()
    await expect(page.get_by_role("button", name="Resume")).to_be_visible()
    held = await client.submit(f"{app.name}.book", {"city": "SYD", "seat": "aisle", "extras": []})
    await expect(page.get_by_role("article")).to_contain_text("1 queued")
    await page.get_by_role("button", name="Resume").click()
    await until_status(held, "completed")


async def test_the_trip_holds_its_fare_only_once_it_is_approved_in_the_inbox(page, serve, client):
    for node in (fares, hotels, weather, trip):
        await serve(node.app)
    await page.goto("/approvals/")
    wanted, unwanted = [
        await client.submit("trip.plan", TRIP | {"dest": to, "ask_first": True}) for to in ("HBA", "DRW")
    ]
    cards = page.get_by_role("article")
    await cards.filter(has_text="to DRW").get_by_label("Comment").fill("Too far")

    await cards.filter(has_text="to HBA").get_by_role("button", name="Approve").dblclick(delay=100)
    await expect(cards.filter(has_text="to HBA")).to_have_count(0)
    await cards.filter(has_text="to DRW").get_by_role("button", name="Refuse").click()

    assert (await wanted.result())["hold"]["pnr"] == "ABC123"
    refusal = await unwanted.result()
    assert (refusal["hold"], refusal["refused_by"], refusal["comment"]) == (None, "key:admin", "Too far")
    await page.get_by_role("link", name="Decided").click()
    await expect(cards.filter(has_text="to DRW")).to_contain_text("Decided by key:admin: Too far")
    await page.goto("/nodes/")
    await expect(page.locator(".arrow", has_text="trip calls fares.hold, fares.search")).to_have_count(1)


async def test_a_session_shows_its_turns_and_memory_until_it_is_erased(console, app, serve, client):
    @app.skill()
    async def chat(text: str):
        await app.memory.session.set("mood", f"after {text}")

    await serve(app)
    for text in ("hello", "goodbye"):
        await (await client.submit(f"{app.name}.chat", {"text": text}, session_id=f"a/b&{app.name}")).result()
    query = f"?id=a/b%26{app.name}&caller=key:admin"

    assert f"a/b&amp;{app.name}" in await (await console.get("/sessions/")).text()
    shown = await (await console.get(f"/sessions/turns/{query}")).text()
    assert shown.index("hello") < shown.index("goodbye") < shown.index("after goodbye")
    await post(console, f"/sessions/erase/{query}")
    assert (await console.get(f"/sessions/turns/{query}")).status == 404


async def test_erasing_a_session_is_confirmed(page, manual, client, label):
    await client.submit((await manual()).target, session_id=label)
    await page.goto(f"/sessions/turns/?id={label}&caller=key:admin")
    await is_live(page)

    await page.get_by_role("button", name="Erase session").click()

    await expect(page.locator("#erased")).to_have_text("The session is erased, with its 1 turn and its memory.")
