"""What the admin saves does what it says, and the audit log tells of it."""

import asyncio
import html
import json
import sys
from datetime import UTC, datetime

import pytest
from playwright.async_api import expect

from atfgraph import APIError, Client
from atfgraph.wire import operations as ops
from atfgraph.wire.access import KeyRequest
from atfgraph.wire.policies import CheckPolicy, RatePolicy
from tests.console.conftest import PASSWORD, post
from tests.support.processes import atfg, run
from tests.support.waiting import until

DENY = {"effect": "deny", "caller": "*", "target": "a.b"}
LIMIT = {"per": 1, "caller": "*", "target": "a.b"}
WAYS_IN = {
    "accesspolicy": ("policies", "policy", "add"),
    "ratepolicy": ("rate-policies", "policy", "limit"),
    "apikey": ("keys", "key", "create"),
}


def entries(server, subject):
    return server.sql("SELECT actor, action, detail FROM policies_auditentry WHERE subject = %s ORDER BY id", subject)


@pytest.mark.parametrize(
    ("kind", "fields", "words"),
    [
        ("accesspolicy", DENY | {"caller": "key:shop;key:other"}, "Put commas between several."),
        ("accesspolicy", DENY | {"input_schema": {"amount": {"maximum": 100}}}, "To judge a field, write"),
        ("ratepolicy", LIMIT | {"rate": 1e300}, "It must be from 0.001 to 1,000,000,000."),
        ("ratepolicy", LIMIT | {"rate": 1, "burst": 0}, "It must be from 1 to"),
        ("apikey", {"role": "worker", "nodes": ["desk orders"]}, "No node can be called"),
        ("apikey", {"role": "worker", "nodes": ["desk.*"]}, "No node can be called"),
        ("apikey", {"role": "viewer", "nodes": ["desk"]}, "no other role takes any"),
        ("apikey", {"role": "viewer", "expires_at": "2020-01-01T00:00:00Z"}, "That time has passed."),
    ],
    ids=str,
)
async def test_the_admin_rest_and_the_cli_refuse_a_mistake_in_the_same_words(
    console, http, server, label, kind, fields, words
):
    route, *command = WAYS_IN[kind]
    typed = {
        name: json.dumps(value) if isinstance(value, dict) else ",".join(value) if name == "nodes" else str(value)
        for name, value in fields.items()
    }
    options = {f"--{name.replace('_', '-').replace('nodes', 'node')}": value for name, value in typed.items()}
    if "expires_at" in typed:
        typed |= {"expires_at_0": "2020-01-01", "expires_at_1": "00:00"}
        options = {"--role": "viewer", "--expires": "0s"}

    in_admin = await post(console, f"/admin/policies/{kind}/add/", name=label, **typed)
    over_rest = await http.post(f"/api/v1/{route}", json=fields | {"name": label})
    by_cli = await atfg(*command, label, *(word for option in options.items() for word in option))

    assert (over_rest.status, by_cli.returncode) == (400, 1)
    for said in (html.unescape(await in_admin.text()), await over_rest.text(), by_cli.stderr):
        assert words in said
    assert not server.sql(f"SELECT FROM policies_{kind} WHERE name = %s", label)


async def test_a_superuser_who_is_given_a_role_has_only_that_role(page, visitor, server, label):
    options = ("--noinput", "--username", label, "--email", "a@example.com")
    await atfg("manage", "createsuperuser", *options, DJANGO_SUPERUSER_PASSWORD=PASSWORD)
    theirs = await visitor()
    await post(theirs, "/sign-in/", username=label, password=PASSWORD)
    assert (await theirs.get("/admin/")).status == 200
    await page.goto(f"/admin/auth/user/?q={label}")
    await page.get_by_role("link", name=label).click()
    await expect(page.get_by_label("Role").locator(":checked")).to_have_text("admin")

    await page.get_by_label("Role").select_option("viewer")
    await page.get_by_role("button", name="Save", exact=True).click()

    await expect(page.locator(".field-role")).to_have_text("viewer")
    assert [(await theirs.get(path)).status for path in ("/runs/", "/admin/")] == [200, 403]
    assert entries(server, label) == [
        ("manage.py", "user.added", "role: admin; email: a@example.com; active: yes"),
        ("key:admin", "user.changed", "role: admin → viewer"),
    ]


async def test_trying_a_call_gives_what_the_real_call_gets(page, manual, client, key_for, person, server, label):
    target = (await manual()).target
    caller, viewer, revoked = [await key_for(role) for role in ("caller", "viewer", "caller")]
    await client.request(ops.REVOKE_KEY, KeyRequest(revoked.name))

    for name, secret, called, words in (
        (caller.name, caller.key, target, "allows it"),
        (caller.name, caller.key, f"{label}.wrok", f'Did you mean "{target}"?'),
        (viewer.name, viewer.key, target, "has the role viewer"),
        (revoked.name, revoked.key, target, "is revoked"),
        (label, "atfg_unknown", target, "There is no key named"),
    ):
        async with Client(api_key=secret) as real:
            (answer,) = await asyncio.gather(real.submit(called), return_exceptions=True)
        await page.goto("/admin/try/")
        await page.get_by_label("Caller").fill(f"key:{name}")
        await page.get_by_label("Target").fill(called)
        await page.get_by_role("button", name="Check").click()
        await expect(page.locator("#verdict")).to_contain_text(
            f"denied{answer.code}" if hasattr(answer, "code") else "allowed"
        )
        await expect(page.locator("#verdict")).to_contain_text(words)

    for who, called, is_allowed in (
        (f"user:{person('operator')}", target, True),
        (f"user:{person('viewer')}", target, False),
        (f"user:{person()}", target, False),
        (f"node:{label}", "memory:prices", True),
        (f"node:{label}x", target, False),
        (f"schedule:{label}", target, False),
    ):
        assert (await client.request(ops.CHECK_POLICY, CheckPolicy(who, called))).allowed == is_allowed, who
    with pytest.raises(APIError, match="is not one caller"):
        await client.request(ops.CHECK_POLICY, CheckPolicy("key:*", target))
    assert (await atfg("policy", "check", "--caller", f"key:{viewer.name}", "--target", target)).returncode == 1


async def test_refusals_by_rate_and_by_role_are_audited_in_groups(
    manual, client, client_for, signed_in_as, server, label
):
    target = (await manual()).target
    caller, viewer, worker = (
        await client_for("caller"),
        await client_for("viewer"),
        await client_for("worker", ["other"]),
    )
    await client.request(ops.ADD_RATE_POLICY, RatePolicy(label, 1, 3600, target=target))
    browser, browsers_key = await signed_in_as("viewer")

    for _ in range(3):
        await asyncio.gather(*(each.submit(target) for each in (caller, viewer) * 100), return_exceptions=True)
    await asyncio.gather(manual(client=worker), return_exceptions=True)
    await browser.get("/admin/")

    expected = {
        (f"key:{caller.key.name}", "call.rate_limited", target, 299),
        (f"key:{viewer.key.name}", "request.denied", "submit", 300),
        (f"key:{worker.key.name}", "request.denied", "register_worker", 1),
        (f"key:{browsers_key}", "request.denied", "admin", 1),
    }
    chosen, actors = "FROM policies_auditentry WHERE actor = ANY (%s)", [each[0] for each in expected]
    totals = f"SELECT actor, action, subject, sum(count) {chosen} GROUP BY 1, 2, 3"
    await until(lambda: set(server.sql(totals, actors)) == expected, "every refusal to be counted")
    assert server.value(f"SELECT count(*) {chosen}", actors) <= 8  # The minute may have turned.


async def test_a_change_is_audited_with_its_old_and_new_values(console, person, server, label):
    async def change(model, name, /, **fields):
        table, column = ("auth_user", "username") if model == "auth/user" else (model.replace("/", "_"), "name")
        row_id = server.value(f"SELECT id FROM {table} WHERE {column} = %s", name)
        await post(console, f"/admin/{model}/{row_id}/change/", **fields)

    user, year = person(), datetime.now(UTC).year + 2
    schedule = {"target": "a.b", "input": "{}", "cron": "0 7 1 1 *", "timezone": "UTC"}
    await post(console, "/admin/policies/accesspolicy/add/", name=f"{label}-old", **DENY)
    await post(console, "/admin/nodes/schedule/add/", name=label, **schedule)
    expiry = {"expires_at_0": f"{year}-01-01", "expires_at_1": "0:00"}
    await post(console, "/admin/policies/apikey/add/", name=label, role="viewer", **expiry)

    await change("policies/accesspolicy", f"{label}-old", name=label, **DENY)
    await change("auth/user", user, username=label)
    await change("auth/user", label, username=label)
    await change("policies/apikey", label)
    user_id = server.value("SELECT id FROM auth_user WHERE username = %s", label)
    await post(console, f"/admin/auth/user/{user_id}/delete/", post="yes")
    await change("nodes/schedule", label, name=label, **schedule | {"input": '{"a": "private"}'})

    *changes, of_schedule = [each[1:] for each in entries(server, label) if each[1].endswith(".changed")]
    assert changes == [
        ("policy.changed", f"name: {label}-old → {label}"),
        ("user.changed", f"name: {user} → {label}; active: yes → no"),
        ("key.changed", f"expires: {year}-01-01 00:00:00 UTC → never"),
    ]
    assert ("key:admin", "user.removed", "role: none; email: none; active: no") in entries(server, label)
    assert (of_schedule[1].startswith("input: digest"), "private" in of_schedule[1]) == (True, False)


async def test_a_password_change_is_audited_whoever_makes_it_and_a_sign_in_is_not_one(console, visitor, person, server):
    name, own = person("admin"), await visitor()
    user_id = server.value("SELECT id FROM auth_user WHERE username = %s", name)
    await post(own, "/sign-in/", username=name, password=PASSWORD)  # This also stores a stronger hash.
    new = {"new_password1": "a second passphrase", "new_password2": "a second passphrase"}
    script = f"u = User.objects.get(pk={user_id}); u.set_password('a fourth passphrase'); u.save()"

    await post(own, "/admin/password_change/", old_password=PASSWORD, **new)
    await post(console, f"/admin/auth/user/{user_id}/password/", password1=PASSWORD, password2=PASSWORD)
    await run(sys.executable, "manage.py", "shell", "-c", script)

    actors = (f"user:{name}", "key:admin", "manage.py")
    assert entries(server, name) == [(actor, "user.password_changed", "") for actor in actors]
