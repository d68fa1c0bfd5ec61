"""Draw a page again when what it shows has changed, once for all who have it open."""

import asyncio
import contextlib
import inspect
import logging
import time
from collections.abc import Iterator
from typing import NamedTuple

from channels.layers import get_channel_layer
from django.http import HttpRequest, QueryDict
from django.urls import Resolver404, ResolverMatch, resolve
from django.utils.encoding import uri_to_iri

from atfgraph.errors import APIError
from atfgraph.wire.ids import new_id
from policies.orm import on_page_thread
from policies.principal import Principal
from runs.engine.service import Service
from runs.operations import Peer
from runs.views.pace import Budget, Pace

logger = logging.getLogger("atfgraph.console")

_ANYWAY_SECONDS = 3  # Durations grow, and some changes make no news.
_GAP_SECONDS = 0.03
_ALIKE_FOR_A_ROLE = {f"runs:{name}" for name in ("list", "nodes", "node", "sessions", "session", "usage", "schedules")}
_PERSONAL = {"runs:run", "runs:approvals"}  # They offer the approvals that are this person's to decide.


class Frame(NamedTuple):
    began_at: float
    status: int
    html: str


class Feed:
    def __init__(self, peer: Peer, match: ResolverMatch, request: HttpRequest, pace: Pace) -> None:
        self._peer, self._match, self._request, self.pace = peer, match, request, pace
        self.group = f"console.{new_id()}"
        self.readers = 0
        self.frame = Frame(0, 0, "")
        self._is_wanted = asyncio.Event()  # Nothing is drawn while every reader is hidden or stalled.
        self.changed = asyncio.Event()
        self.run_id = match.kwargs.get("step_id")
        self.task = peer.service.spawn(self._keep_drawing())

    def ask_as(self, principal: Principal) -> None:
        """The reader who opened the feed may have left, and their key have been revoked."""
        self._peer = Peer(self._peer.service, principal)
        self._is_wanted.set()

    async def _keep_drawing(self) -> None:
        with contextlib.ExitStack() as stack:
            if self.run_id:
                self.changed = stack.enter_context(self._peer.service.watch.changes(str(self.run_id)))
            while True:
                await self._is_wanted.wait()
                await asyncio.sleep(self.pace.seconds_to_rest())
                self._is_wanted.clear()
                self.changed.clear()
                began_at, cpu = time.monotonic(), on_page_thread.cpu_seconds
                self.frame = Frame(began_at, *await self._draw())
                # Much of the delay is other work, but a long one means a costly query or a machine with no time.
                self.pace.spend(max(on_page_thread.cpu_seconds - cpu, (time.monotonic() - began_at) / 3))
                await self._announce()
                await asyncio.sleep(_GAP_SECONDS)
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self.changed.wait(), began_at + _ANYWAY_SECONDS - time.monotonic())

    async def _draw(self) -> tuple[int, str]:
        self._request.principal = self._peer.principal  # type: ignore[attr-defined]
        try:
            response = await inspect.unwrap(self._match.func)(self._request, self._peer, **self._match.kwargs)
        except APIError as error:
            return error.status, ""
        except Exception:
            logger.exception("The page %s cannot be drawn.", self._match.view_name)
            return 500, ""
        return response.status_code, response.content.decode()

    async def _announce(self) -> None:
        """Only that there is a frame. If the layer drops this, the next one makes up for it."""
        try:
            await get_channel_layer().group_send(self.group, {"type": "frame.drawn"})
        except Exception as error:
            logger.warning("The channel layer cannot be used: %s", type(error).__name__)


class Feeds:
    """Those of one server, as each hears of every change."""

    def __init__(self, service: Service) -> None:
        self._service = service
        # Apart, as on a busy server a list changes without end and would take its share from every run.
        self._for_lists, self._for_runs = Budget(service), Budget(service)
        self._feeds: dict[object, Feed] = {}
        service.keep_running(self._pass_on_changes())

    @contextlib.contextmanager
    def reading(self, principal: Principal, url: str, held: list[str], earlier: Feed | None) -> Iterator[Feed]:
        """A page keeps the pace of its `earlier` feed, or one that often changed feeds would never rest."""
        match, request = _request_for(url, held)
        key = (principal if match.view_name in _PERSONAL else principal.role, url, *held)
        budget = self._for_runs if "step_id" in match.kwargs else self._for_lists
        if (feed := self._feeds.get(key)) is None:
            pace = Pace(budget, earlier.pace.paid_at if earlier else 0)
            feed = self._feeds[key] = Feed(Peer(self._service, principal), match, request, pace)
        feed.readers += 1
        feed.changed.set()  # The last frame may be older than what the newcomer has on the page.
        try:
            yield feed
        finally:
            feed.readers -= 1
            if not feed.readers:
                self._feeds.pop(key).task.cancel()
                budget.paces.remove(feed.pace)

    async def _pass_on_changes(self) -> None:
        while True:
            await self._service.console_changed.wait()
            self._service.console_changed.clear()
            for feed in self._feeds.values():
                if not feed.run_id:
                    feed.changed.set()
            await asyncio.sleep(_GAP_SECONDS)


def _request_for(url: str, held: list[str]) -> tuple[ResolverMatch, HttpRequest]:
    path, _, query = url.partition("?")
    request = HttpRequest()
    request.method, request.path, request.GET = "GET", uri_to_iri(path), QueryDict(query)
    request.META = {"QUERY_STRING": query, "HTTP_X_REFRESH": "true", "HTTP_X_HELD": " ".join(held)}
    with contextlib.suppress(Resolver404):
        match = resolve(request.path)
        if match.view_name in _ALIKE_FOR_A_ROLE | _PERSONAL and "%00" not in url and "\0" not in url:
            return match, request
    raise APIError("That is not the address of a live page.")
