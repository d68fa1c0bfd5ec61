"""Cancelling and retrying many runs from the list."""

import asyncio

import pytest
from playwright.async_api import expect

from atfgraph.wire import operations as ops
from atfgraph.wire.policies import PolicyRequest, RatePolicy
from tests.support.waiting import until


@pytest.fixture
async def worker(manual):
    return await manual()


@pytest.fixture
def submit(worker, client):
    return lambda number, **labels: asyncio.gather(
        *(client.submit(worker.target, labels=labels) for _ in range(number))
    )


@pytest.fixture
def cancelled_ids(client, label):
    async def find():
        return {run.id for run in await client.runs(node=label, status="cancelled", limit=None)}

    return find


def box(page, handle):
    return page.locator(f"#run-{handle.id}").get_by_role("checkbox")


def click(page, name):
    return page.get_by_role("button", name=name).click()


async def test_cancel_all_takes_exactly_the_runs_that_it_counted(page, worker, submit, cancelled_ids, client, label):
    await submit(5)
    counted = await client.submit(worker.target, priority=1)
    await worker.claim()
    await page.goto(f"/runs/?node={label}&status=running")
    await click(page, "Cancel all")
    await expect(page.locator(".question")).to_contain_text(f"all runs with status running, node {label}")
    await worker.claim_all(5)

    await click(page, "Cancel 1 run")

    await expect(page.locator("#bulk")).to_contain_text("Cancelled 1 of 1.")
    assert await cancelled_ids() == {counted.id}


async def test_cancel_all_goes_by_a_filter_that_the_list_has_yet_to_show(page, submit, cancelled_ids, label):
    await submit(35)
    chosen, release = await submit(4, batch="b"), asyncio.Event()
    await page.goto(f"/runs/?node={label}")

    async def delay(route):
        await release.wait()
        await route.continue_()

    await page.route("**/runs/?*", delay)
    await page.get_by_text("More filters").click()
    await page.get_by_label("Label").press_sequentially("batch=b")
    await click(page, "Cancel all")
    await expect(page.locator(".question")).to_contain_text("label batch=b")
    release.set()
    await expect(page.locator("#runs tr")).to_have_count(4)
    await click(page, "Cancel 4 runs")

    await expect(page.locator("#bulk")).to_contain_text("Cancelled 4 of 4.")
    assert await cancelled_ids() == {each.id for each in chosen}


async def test_a_question_is_withdrawn_when_the_selection_or_a_filter_changes(page, submit, cancelled_ids, label):
    a, b, c, e = await submit(4)
    question = page.locator(".question")
    await page.goto(f"/runs/?node={label}")
    await click(page, "Cancel all")
    await expect(question).to_be_visible()
    await page.get_by_label("Target").press("x")
    await expect(question).to_have_count(0)
    await page.get_by_label("Target").press("Backspace")
    for each in (a, b, c):
        await box(page, each).check()
    await click(page, "Cancel selected")
    await expect(question).to_be_visible()

    await box(page, a).uncheck()
    await box(page, e).check()

    await expect(question).to_have_count(0)
    await click(page, "Cancel selected")
    await click(page, "Cancel 3 runs")
    await expect(page.locator("#bulk")).to_contain_text("Cancelled 3 of 3.")
    assert await cancelled_ids() == {b.id, c.id, e.id}


async def test_a_question_that_arrives_after_the_selection_has_changed_is_not_shown(page, submit, label):
    a, b = await submit(2)
    await page.goto(f"/runs/?node={label}")
    await box(page, a).check()

    async def change_meanwhile(route):
        await box(page, b).check()
        await route.continue_()

    await page.route("**/runs/bulk/", change_meanwhile)
    await page.evaluate("document.addEventListener('htmx:afterRequest', () => document.body.dataset.answered = '')")
    await click(page, "Cancel selected")

    await expect(page.locator("body[data-answered]")).to_be_attached()
    await expect(page.locator(".question")).to_have_count(0)


async def test_every_label_in_the_address_counts(page, submit, label):
    await asyncio.gather(submit(15, env="test", batch="b"), submit(15, env="live", batch="b"), submit(3, env="test"))
    await page.goto(f"/runs/?node={label}&label=env%3Dtest&label=batch%3Db")
    await expect(page.locator("#runs tr")).to_have_count(15)

    await click(page, "Cancel all")

    await expect(page.get_by_role("button", name="Cancel 15 runs")).to_be_visible()
    await page.locator("[name=label]").first.fill("")
    await page.keyboard.press("Tab")
    await expect(page.locator("#runs tr")).to_have_count(30)
    await click(page, "Cancel all")
    await expect(page.get_by_role("button", name="Cancel 30 runs")).to_be_visible()
    await page.goto("/runs/?status=failed&status=queued")
    await expect(page.locator("#problem")).to_contain_text("status takes one value")


async def test_a_run_that_has_been_retried_is_marked_and_left_out(page, worker, submit, label):
    done, undone = handles = await submit(2)
    await asyncio.gather(*(each.cancel() for each in handles))
    retry = await done.retry()
    await worker.complete(await worker.claim())
    await page.goto(f"/runs/?node={label}")

    await click(page, "Retry all")

    await expect(page.locator(".question")).to_contain_text("leaves out 1 that has been retried already")
    await expect(page.locator(f"#run-{done.id}")).to_contain_text("retried · completed")
    await click(page, "Retry 1 run")
    await expect(page.locator(f"#run-{undone.id}")).to_contain_text("retried · queued")
    await page.goto(f"/runs/{done.id}/")
    await expect(page.get_by_role("link", name="retried · completed")).to_have_attribute("href", f"/runs/{retry.id}/")
    await expect(page.locator("#retry")).to_have_count(0)


@pytest.fixture
async def half_retried(page, worker, submit, client, label):
    """A retry of 230 runs that a rate policy holds at 100."""
    await asyncio.gather(*(each.cancel() for each in await submit(230)))
    await client.request(ops.ADD_RATE_POLICY, RatePolicy(label, 1, 3600, 100, target=worker.target))
    await page.goto(f"/runs/?node={label}")
    await click(page, "Retry all")
    await click(page, "Retry 230 runs")
    await expect(page.locator("#bulk")).to_contain_text("Retried 100 of 230. Waiting:")


async def test_a_retry_goes_on_when_the_page_closes_and_is_reported_on_return(page, half_retried, client, label):
    await page.goto("about:blank")
    await client.request(ops.REMOVE_POLICY, PolicyRequest(label))

    async def all_retried():
        runs = await client.runs(node=label, status="queued", limit=None)
        return len(runs) == len({run.retry_of for run in runs}) == 230

    await until(all_retried, "every run to be retried")
    await page.goto(f"/runs/?node={label}")
    report = page.locator(".bulk-action", has_text=label)
    await expect(report).to_contain_text("Retried 230 of 230.")
    await report.get_by_role("button", name="Close").click()
    await expect(report).to_have_count(0)


async def test_progress_outlasts_a_dropped_request_and_can_be_stopped(page, half_retried, label):
    async with page.expect_event("requestfailed"):
        await page.route("**/runs/bulk/*/", lambda route: route.abort(), times=1)

    await page.locator(".bulk-action", has_text=label).get_by_role("button", name="Stop").click()

    await expect(page.locator("#bulk")).to_contain_text("Retried 100 of 230. Stopped by key:admin.")
    page.errors[:] = [each for each in page.errors if "net::ERR" not in each and not each.startswith("htmx:")]
