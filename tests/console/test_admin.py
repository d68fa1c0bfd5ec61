"""The admin."""

import re

import pytest
from playwright.async_api import expect

from atfgraph import AccessDenied, Client
from benchmarks.console import SEED
from tests.console.conftest import PASSWORD, post
from tests.support.waiting import until


def audited(server, subject):
    return server.sql("SELECT actor, action FROM policies_auditentry WHERE subject = %s ORDER BY id", subject)


async def is_refused(call):
    try:
        await call
    except AccessDenied as error:
        return error
    return None


async def test_a_deny_rule_added_in_the_admin_refuses_the_next_call(page, server, app, serve, client):
    app.skill(name="ping")(lambda: "pong")
    await serve(app)
    target = f"{app.name}.ping"
    assert await client.traverse(target) == "pong"

    await page.get_by_role("link", name="Admin", exact=True).click()
    await page.get_by_role("link", name="Access policies").click()
    await page.get_by_role("link", name="Add access policy").click()
    await page.get_by_label("Name").fill(app.name)
    await page.get_by_label("Effect").select_option("deny")
    await page.get_by_label("Target").fill(app.name)
    await page.get_by_role("button", name="Save", exact=True).click()
    await expect(page.get_by_text("A target is node.capability")).to_be_visible()
    await page.get_by_label("Target").fill(f"{app.name}.*")
    await page.get_by_role("button", name="Save", exact=True).click()
    await expect(page.get_by_text("was added successfully")).to_be_visible()

    with pytest.raises(AccessDenied, match=f'the rule "{app.name}" denies it'):
        await client.traverse(target)
    await page.get_by_role("link", name="Try this call").click()
    await page.get_by_label("Caller").fill("key:admin")
    await page.get_by_label("Target").fill(target)
    await page.get_by_role("button", name="Check").click()
    await expect(page.locator("#verdict")).to_contain_text(f'the rule "{app.name}" denies it')

    await page.goto(f"/admin/policies/accesspolicy/?q={app.name}")
    await page.locator(".action-select").check()
    await page.get_by_label("Action:").select_option("delete_selected")
    await page.get_by_role("button", name="Go").click()
    await page.get_by_role("button", name="Yes").click()
    await expect(page.get_by_text("Successfully deleted")).to_be_visible()
    assert await client.traverse(target) == "pong"
    assert audited(server, app.name) == [("key:admin", "policy.added"), ("key:admin", "policy.removed")]


async def test_a_new_key_is_shown_once_and_works_until_it_is_revoked(console, server, label):
    made = await post(console, "/admin/policies/apikey/add/", name=label, role="viewer")
    secret = re.search(r"atfg_[\w-]{40,}", await made.text())[0]
    key_id = server.value("SELECT id FROM policies_apikey WHERE name = %s", label)

    assert "no-store" in made.headers["Cache-Control"]
    for path in ("policies/apikey/", f"policies/apikey/{key_id}/change/", "policies/auditentry/"):
        assert secret not in await (await console.get(f"/admin/{path}")).text()
    async with Client(api_key=secret) as client:
        await client.runs()
        await post(console, f"/admin/policies/apikey/{key_id}/change/", expires_at_0="2099-01-01", expires_at_1="0:00")
        await post(console, "/admin/policies/apikey/", action="revoke", _selected_action=str(key_id))
        await until(lambda: is_refused(client.runs()), "the key to be refused")
    assert [action for _, action in audited(server, label)] == ["key.created", "key.changed", "key.revoked"]


async def test_an_admin_adds_a_person_and_a_schedule(console, visitor, server, label):
    group = server.value("SELECT id FROM auth_group WHERE name = 'operator'")
    passwords = {"password1": PASSWORD, "password2": PASSWORD}
    await post(console, "/admin/auth/user/add/", username=label, groups=str(group), **passwords)
    schedule = {"name": label, "target": "a.b", "input": "{}", "timezone": "Australia/Brisbane", "enabled": "on"}
    refused = await post(console, "/admin/nodes/schedule/add/", **schedule, cron="often")
    await post(console, "/admin/nodes/schedule/add/", **schedule, cron="0 7 1 1 *")

    assert "is not a schedule" in await refused.text()
    operator = await visitor()
    await post(operator, "/sign-in/", username=label, password=PASSWORD)
    assert "0 7 1 1 *" in await (await operator.get("/schedules/")).text()
    assert [action for _, action in audited(server, label)] == ["user.added", "schedule.added"]


async def test_history_can_be_searched_but_not_changed(console, app, serve, client):
    app.skill(name="ping")(lambda: "pong")
    await serve(app)
    handle = await client.submit(f"{app.name}.ping")
    await handle.result()

    for path in (f"step/?q={handle.id}", f"step/?q={app.name}.ping&state=completed", f"listedattempt/?q={handle.id}"):
        assert f"/runs/{handle.id}/" in await (await console.get(f"/admin/runs/{path}")).text(), path
    for action in ("change", "delete"):
        assert (await post(console, f"/admin/runs/step/{handle.id}/{action}/", post="yes")).status == 403


@pytest.mark.own_server
async def test_a_search_of_a_long_history_finds_old_runs_and_offers_to_look_for_old_children(console, server):
    server.sql(SEED.format(runs=4200))
    server.sql("UPDATE runs_step SET target = 'old.child' WHERE number = 11")

    async def found(query):
        text = await (await console.get(f"/admin/runs/step/?{query}")).text()
        return text.count('class="field-target"'), "Search all history" in text

    assert await found("q=rare.skill") == (1, True)
    assert await found("q=old.child") == (0, True)
    assert await found("q=old.child&reach=all") == (1, False)
    assert await found("q=key:app3&state=failed") == (12, True)
    assert await found("") == (50, False)
