"""Send an open page fresh copies of itself over a socket."""

import asyncio
import contextlib
import time
import weakref
from typing import Annotated, Any
from urllib.parse import urlsplit

import msgspec
from channels.auth import get_user
from channels.consumer import get_handler_name
from channels.generic.websocket import AsyncWebsocketConsumer
from django.conf import settings
from django.core.exceptions import SuspiciousOperation
from django.db import DatabaseError

from atfgraph.errors import APIError
from atfgraph.wire.fields import Id
from policies.callers import principal_of_user
from policies.orm import on_page_thread
from policies.principal import Principal
from runs.engine.service import Service, serving
from runs.views.feeds import Feed, Feeds
from runs.views.parameters import MOST_HELD

_RENEWAL_SECONDS = 5
_ACCESS_IN_DOUBT = 4403
_feeds: weakref.WeakKeyDictionary[Service, Feeds] = weakref.WeakKeyDictionary()


class Wish(msgspec.Struct):
    """A page asks for its next copy. It raises `turn` to refuse those that were begun before now."""

    url: Annotated[str, msgspec.Meta(max_length=20_000)]
    held: Annotated[list[Id], msgspec.Meta(max_length=MOST_HELD)] = []
    turn: int = 0


class LiveUpdates(AsyncWebsocketConsumer):
    """Answers each wish once, with `TURN STATUS`, a line break and the page. So a stalled page has no backlog."""

    service: Service | None = None
    groups: list[str]
    wish: Wish | None = None
    feed: Feed | None = None
    is_listening, seen_at = False, 0.0

    async def dispatch(self, message: Any) -> None:
        """Channels would first visit a thread, to close connections that this never opens."""
        await getattr(self, get_handler_name(message))(message)

    async def connect(self) -> None:
        headers = {name.decode(): value.decode("latin-1") for name, value in self.scope["headers"]}
        # Cookies go with a socket from any page, including one on another port of this machine.
        origin = headers.get("origin", "")
        is_own_page = urlsplit(origin).netloc == headers.get("host") or origin in settings.CSRF_TRUSTED_ORIGINS
        if not (is_own_page and (principal := await self._principal())):
            await self.close()
            return
        service = await serving()
        if service not in _feeds:
            _feeds[service] = Feeds(service)
        self.service, self.principal = service, principal
        self.renewal = service.loop.create_task(self._keep_renewing())
        if principal.key_id is not None:
            service.guests[self._expel] = principal
        await self.accept()

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        """However the socket ends, even by an error, which `disconnect` is not told of."""
        with contextlib.ExitStack() as self.subscription:
            try:
                await super().__call__(scope, receive, send)
            finally:
                if self.service:
                    self.service.guests.pop(self._expel, None)
                    self.renewal.cancel()

    async def receive(self, text_data: str | None = None, bytes_data: bytes | None = None) -> None:
        try:
            if (wish := msgspec.json.decode(text_data or "", type=Wish)) != self.wish:
                await self._follow(wish)
        except (msgspec.DecodeError, APIError, SuspiciousOperation):
            await self.close()
            return
        self.is_listening = True
        await self.frame_drawn()

    async def _follow(self, wish: Wish) -> None:
        assert self.service
        asked_at = time.monotonic()
        with self.subscription.pop_all():  # The old feed is left last, as it may also be the new one.
            reading = _feeds[self.service].reading(self.principal, wish.url, wish.held, self.feed)
            feed = self.subscription.enter_context(reading)
        for group in self.groups:
            await self.channel_layer.group_discard(group, self.channel_name)
        self.feed, self.wish, self.groups, self.seen_at = feed, wish, [feed.group], asked_at
        await self.channel_layer.group_add(feed.group, self.channel_name)

    async def frame_drawn(self, message: Any = None) -> None:
        if not (self.feed and self.wish and self.is_listening):
            return
        frame = self.feed.frame
        if frame.began_at > self.seen_at:
            self.is_listening, self.seen_at = False, frame.began_at
            await self.send(f"{self.wish.turn} {frame.status}\n{frame.html}")
        else:
            self.feed.ask_as(self.principal)

    async def _principal(self) -> Principal | None:
        """From the stored session, not the copy that the socket opened with, which would outlast a sign-out."""
        session = self.scope["session"]
        try:
            user = await get_user({"session": type(session._wrapped)(session.session_key)})
            return await on_page_thread(principal_of_user, user)
        except (APIError, DatabaseError):
            return None

    async def _keep_renewing(self) -> None:
        """The layer forgets a member after a time, and a user can lose their role. The page reconnects if it may."""
        with contextlib.suppress(Exception):
            await asyncio.sleep(_RENEWAL_SECONDS)
            while await self._principal() == self.principal:
                for group in self.groups:
                    await self.channel_layer.group_add(group, self.channel_name)
                await self.frame_drawn()  # In case the layer dropped the news of one.
                await asyncio.sleep(_RENEWAL_SECONDS)
        self._expel()

    def _expel(self) -> None:
        if self.service:
            self.feed = None
            self.service.spawn(self.close(_ACCESS_IN_DOUBT))


class NoSuchSocket(AsyncWebsocketConsumer):
    async def connect(self) -> None:
        await self.close()
