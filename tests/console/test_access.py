"""Who gets in, and what each role may do."""

import asyncio
import re
import uuid

import aiohttp
import pytest
from django.urls import reverse
from playwright.async_api import expect

from atfgraph.wire import operations as ops
from atfgraph.wire.access import KeyRequest
from runs.views.urls import urlpatterns
from tests.console.conftest import PASSWORD, copy_showing, is_live, link_for, post

ACTIONS = {"bulk", "bulk-start", "bulk-stop", "cancel", "retry", "pause", "resume", "decide", "erase-session", "start"}
PARAMETERS = {
    "step_id": uuid.uuid4(),
    "approval_id": uuid.uuid4(),
    "bulk_id": uuid.uuid4(),
    "sequence": 1,
    "record_id": 1,
}
FIELDS = {"action": "cancel", "scope": "selected", "approved": "true"}


def address(pattern):
    parameters = {name: PARAMETERS.get(name, "a.b") for name in pattern.pattern.converters}
    return reverse(f"runs:{pattern.name}", kwargs=parameters) + "?target=a.b&id=a"


async def test_a_person_signs_in_with_a_password_and_is_sent_away_when_their_role_goes(stranger, server, person):
    name = person("viewer")
    await stranger.goto("/nodes/")
    await stranger.get_by_label("Username").fill(name)
    await stranger.get_by_label("Password").fill(PASSWORD)
    await stranger.get_by_role("button", name="Sign in").click()

    await expect(stranger.get_by_role("heading", level=1)).to_have_text("Nodes")
    await is_live(stranger)
    await expect(stranger.get_by_role("link", name="Admin", exact=True)).to_have_count(0)
    server.sql("DELETE FROM auth_user_groups WHERE user_id = (SELECT id FROM auth_user WHERE username = %s)", name)
    await expect(stranger.get_by_role("heading", level=1)).to_have_text("Sign in")


async def test_a_sign_in_link_works_once(visitor, client):
    link, first, second = await link_for(client), await visitor(), await visitor()

    assert ((await first.get(link)).url.path, (await second.get(link)).status) == ("/runs/", 403)


async def test_every_address_needs_a_sign_in_and_every_action_a_role_and_a_token(visitor, signed_in_as):
    nobody, (viewer, _), (operator, _) = await visitor(), await signed_in_as("viewer"), await signed_in_as("operator")
    for pattern in urlpatterns:
        path = address(pattern)
        if pattern.name in ACTIONS:
            assert (await post(nobody, path, **FIELDS)).url.path == "/sign-in/", path
            assert (await post(viewer, path, **FIELDS)).status == 403, path
            assert (await operator.post(path, data=FIELDS)).status == 403, path
            assert (await post(operator, path, **FIELDS)).status in (200, 404), path
        else:
            assert (await nobody.get(path)).url.path == "/sign-in/", path
            assert await (await nobody.get(path, headers={"HX-Request": "true"})).text() == "", path
            assert (await viewer.get(path)).status in (200, 404), path


@pytest.mark.parametrize(("role", "status"), [("admin", 200), ("operator", 403), ("viewer", 403)])
async def test_only_the_admin_group_has_the_admin(visitor, person, role, status):
    session = await visitor()
    await post(session, "/sign-in/", username=person(role), password=PASSWORD)

    for path in ("", "try/", "policies/apikey/add/", "auth/user/", "runs/step/"):
        assert (await session.get(f"/admin/{path}")).status == status, path


async def test_failed_sign_ins_are_slowed_even_side_by_side_and_on_another_server(
    visitor, person, server, second_server
):
    name, here, elsewhere = person("admin"), await visitor(), await visitor(second_server.url)
    await here.get("/sign-in/")

    async def attempt(password, path="/sign-in/", session=here):
        return await (await post(session, path, username=name, password=password)).text()

    answers = await asyncio.gather(*(attempt("wrong") for _ in range(7)))
    assert sum("Too many failed sign-ins" in each for each in answers) == 2
    server.sql("UPDATE policies_failedsignins SET last_at = now() + interval '1 min' WHERE count = 5")
    assert "Too many failed sign-ins" in await attempt(PASSWORD, session=elsewhere)
    assert "Sign out" not in await attempt(PASSWORD, "/admin/login/")
    server.sql("UPDATE policies_failedsignins SET last_at = now() - interval '1 min'")
    assert "Sign out" in await attempt(PASSWORD)


async def test_the_live_socket_needs_a_session_and_our_origin_and_ends_with_its_key(
    visitor, signed_in_as, server, client
):
    viewer, key = await signed_in_as("viewer")
    for session, origin in ((viewer, "http://127.0.0.1:1"), (await visitor(), server.url)):
        with pytest.raises(aiohttp.WSServerHandshakeError):
            await session.ws_connect("/live/", origin=origin)

    async with viewer.ws_connect("/live/", origin=server.url) as socket:
        await client.request(ops.REVOKE_KEY, KeyRequest(key))
        assert (await socket.receive()).type == aiohttp.WSMsgType.CLOSE
    assert (await viewer.get("/runs/")).url.path == "/sign-in/"


@pytest.mark.server_logs_errors
async def test_pages_allow_no_inline_code_and_no_other_host_name(console):
    for path in ("/runs/", "/admin/", "/sign-in/"):
        policy = (await console.get(path)).headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy
        assert not re.search(r"unsafe|\*|http", policy)
    assert (await console.get("/runs/", headers={"Host": "elsewhere.invalid"})).status == 400


async def test_a_copy_of_a_page_that_people_share_has_nothing_of_another_role_or_person(signed_in_as, server):
    (viewer, viewers_key), (operator, operators_key) = await signed_in_as("viewer"), await signed_in_as("operator")
    async with (
        viewer.ws_connect("/live/", origin=server.url) as viewing,
        operator.ws_connect("/live/", origin=server.url) as operating,
    ):
        acting, looking = [await copy_showing(each, "/runs/", "<h1>Runs") for each in (operating, viewing)]

    assert "Start a run" in acting
    assert "Start a run" not in looking
    assert not re.search(f"{viewers_key}|{operators_key}|csrf", acting + looking, re.IGNORECASE)


@pytest.mark.parametrize("url", ["/admin/", "/admin/try/", "/pause/?target=a.b", "/nowhere/", "/runs/?id=%00", 7])
async def test_the_live_socket_serves_only_live_pages(console, server, url):
    async with console.ws_connect("/live/", origin=server.url) as socket:
        await socket.send_json({"url": url})
        assert (await socket.receive()).type == aiohttp.WSMsgType.CLOSE


async def test_the_live_socket_ends_after_a_sign_out(signed_in_as, server):
    viewer, _ = await signed_in_as("viewer")
    async with viewer.ws_connect("/live/", origin=server.url) as socket:
        await post(viewer, "/sign-out/")
        assert (await socket.receive(timeout=20)).type == aiohttp.WSMsgType.CLOSE
