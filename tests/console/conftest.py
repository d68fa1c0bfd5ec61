"""A real browser, and people to sign in as."""

import asyncio
import uuid

import aiohttp
import pytest
from django.contrib.auth.hashers import PBKDF2PasswordHasher
from playwright.async_api import async_playwright, expect

from atfgraph.wire import operations as ops
from atfgraph.wire.fields import Nothing
from tests.support.processes import program

expect.set_options(timeout=40_000)  # On a slow machine a page reuses its sums, for up to 30 s.

PASSWORD = "correct horse battery"


async def link_for(client):
    return (await client.request(ops.CREATE_SIGN_IN_LINK, Nothing())).path


async def is_live(page):
    await expect(page.locator("#connection")).to_have_text("Live")


async def copy_showing(socket, url, text):
    """Ask for copies of a page, as it would itself, until one has the text."""
    async with asyncio.timeout(20):
        while True:
            await socket.send_json({"url": url})
            if text in (copy := await socket.receive_str()):
                return copy


async def post(session, path, **fields):
    """As a page would, with its CSRF token."""
    await session.get("/sign-in/")
    token = next(cookie.value for cookie in session.cookie_jar if cookie.key.endswith("_csrf"))
    return await session.post(path, data=fields, headers={"X-CSRFToken": token})


@pytest.fixture
async def browser():
    async with async_playwright() as playwright:
        flags = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
        browser = await playwright.chromium.launch(executable_path=program("chromium"), args=flags)
        yield browser
        await browser.close()


@pytest.fixture
async def stranger(browser, server):
    """A page that is not signed in. It agrees to every question, and any error in it fails the test."""
    page = await browser.new_page(base_url=server.url)
    page.errors = []
    page.on("pageerror", lambda error: page.errors.append(str(error)))
    page.on("console", lambda message: message.type == "error" and page.errors.append(message.text))
    page.on("dialog", lambda dialog: dialog.accept())
    yield page
    assert page.errors == []


@pytest.fixture
async def page(stranger, client):
    """Signed in as the admin, on the Runs page."""
    await stranger.goto(await link_for(client))
    return stranger


@pytest.fixture
def visitor(server, stack):
    """Make a plain HTTP session with cookies."""
    return lambda url=server.url: stack.enter_async_context(
        aiohttp.ClientSession(url, cookie_jar=aiohttp.CookieJar(unsafe=True))
    )


@pytest.fixture
def person(server):
    """Make a user in some groups, with a password that is quick to check."""

    def create(*groups):
        name = f"person-{uuid.uuid4().hex[:8]}"
        user_id = server.value(
            "INSERT INTO auth_user (username, password, first_name, last_name, email, is_superuser, is_staff,"
            " is_active, date_joined) VALUES (%s, %s, '', '', '', false, false, true, now()) RETURNING id",
            name,
            PBKDF2PasswordHasher().encode(PASSWORD, "salt", iterations=1),
        )
        server.sql("INSERT INTO policies_account (user_id) VALUES (%s)", user_id)
        grant = "INSERT INTO auth_user_groups (user_id, group_id) SELECT %s, id FROM auth_group WHERE name = ANY (%s)"
        server.sql(grant, user_id, list(groups))
        return name

    return create


@pytest.fixture
def signed_in_as(visitor, client_for):
    async def sign_in(role):
        session, client = await visitor(), await client_for(role)
        await session.get(await link_for(client))
        return session, client.key.name

    return sign_in
