"""A database that another Django project uses, and what 0.1.0 stored in one or in its own."""

import asyncio
import contextlib
import json

import aiohttp
import pytest

from atfgraph import AccessDenied
from tests.console.conftest import PASSWORD, post
from tests.support.processes import atfg, python_output

pytestmark = pytest.mark.own_server

ANOTHER_PROJECT = f"""
import sys, dj_database_url, django
from django.conf import settings
from django.core.management import call_command

url, *names = sys.argv[1:]
apps = ["django.contrib.auth", "django.contrib.contenttypes"]
settings.configure(INSTALLED_APPS=apps, DATABASES={{"default": dj_database_url.parse(url)}})
django.setup()
call_command("migrate", verbosity=0)
from django.contrib.auth.models import Group, User

for name in names:
    user = User.objects.create_user(name, password={PASSWORD!r}, is_superuser=name.startswith("super"))
    user.groups.add(Group.objects.get_or_create(name="admin")[0])
"""


async def add_users(url, *names):
    """As any project would that knows nothing of our tables, 0.1.0 among them."""
    assert await python_output(ANOTHER_PROJECT, url, *names) == ""


async def can_sign_in(server, name):
    async with aiohttp.ClientSession(server.url, cookie_jar=aiohttp.CookieJar(unsafe=True)) as browser:
        await post(browser, "/sign-in/", username=name, password=PASSWORD)
        return (await browser.get("/admin/")).url.path == "/admin/"


@contextlib.asynccontextmanager
async def as_first_released(server):
    for app in ("runs", "policies"):
        assert (await atfg("manage", "migrate", app, "0002")).returncode == 0
    yield
    await server.restart()


async def test_a_server_does_not_move_in_with_another_project(server):
    server.sql("CREATE DATABASE shop")
    url = server.database_url.rpartition("/")[0] + "/shop"
    await add_users(url, "superkeeper")

    finished = await atfg("server", "--port", 0, ATFGRAPH_DATABASE_URL=url)

    assert (finished.returncode, "belongs to another Django project" in finished.stderr) == (1, True)


async def test_the_users_of_a_project_that_moves_in_later_stay_out_until_they_are_admitted(server, console):
    await add_users(server.database_url, "superkeeper", "clerk")

    assert [await can_sign_in(server, name) for name in ("superkeeper", "clerk")] == [False, False]
    assert "superkeeper" not in await (await console.get("/admin/auth/user/")).text()
    assert (await atfg("manage", "admituser", "clerk")).stdout == "clerk can sign in as admin.\n"
    assert [await can_sign_in(server, name) for name in ("superkeeper", "clerk")] == [False, True]


@pytest.mark.server_logs_errors
@pytest.mark.parametrize(
    ("history", "is_ours"),
    [
        ("SELECT", True),
        ("UPDATE django_migrations SET applied = applied + interval '1 h'", True),
        ("INSERT INTO django_migrations (app, name, applied) VALUES ('shop', '0001_initial', now())", False),
        ("UPDATE django_migrations SET applied = now() WHERE app = 'policies'", False),
    ],
    ids=["its own", "restored", "with another app", "after another's users"],
)
async def test_an_upgrade_keeps_our_users_and_shuts_out_another_projects(server, console, history, is_ours):
    async with as_first_released(server):
        await add_users(server.database_url, "superkeeper", "colleague")
        server.sql(
            "INSERT INTO policies_auditentry (actor, action, subject, detail)"
            " VALUES ('key:admin', 'user.added', 'colleague', 'admin')"
        )
        server.sql(history)

    assert [await can_sign_in(server, name) for name in ("colleague", "superkeeper")] == [True, is_ours]
    assert (await console.get("/admin/")).url.path == "/admin/"


@pytest.mark.server_logs_errors
async def test_an_upgrade_repairs_the_policies_whose_meaning_is_clear_and_warns_of_the_rest(
    server, client, manual, label
):
    await manual(names=("refund", "unlock", "pay"))
    async with as_first_released(server):
        server.sql("DELETE FROM policies_accesspolicy")
        for *policy, schema in (
            ("small", "allow", "*", f"{label}.refund", {"amount": {"maximum": 100}}),
            ("anyone", "allow", "*", f"{label}.unlock", None),
            ("listed", "deny", "key:shop,key:admin", f"{label}.unlock", None),
            ("misspelt", "allow", "*", f"{label}.pay", {"amount": {"maximun": 100}}),
            ("nobody", "deny", "key:a;key:b", "*", None),
        ):
            columns = "policies_accesspolicy (name, effect, caller, target, input_schema)"
            server.sql(
                f"INSERT INTO {columns} VALUES (%s, %s, %s, %s, %s)", *policy, json.dumps(schema) if schema else ""
            )

    calls = [("refund", 50), ("refund", 400), ("unlock", 0), ("pay", 50)]
    answers = await asyncio.gather(
        *(client.submit(f"{label}.{name}", {"amount": amount}) for name, amount in calls), return_exceptions=True
    )
    assert [isinstance(each, AccessDenied) for each in answers] == [False, True, True, False]
    assert server.sql("SELECT subject FROM policies_auditentry WHERE actor = 'upgrade'") == [("small",)]
    for said in ((await atfg("policy", "list")).stderr, server.log_file.read_text()):
        assert said.count("does not do what it says") == 2
        assert all(f'The policy "{name}" does not' in said for name in ("misspelt", "nobody"))
    assert (await atfg("policy", "remove", "nobody")).returncode == 0
