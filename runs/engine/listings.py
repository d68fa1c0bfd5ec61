"""Page through a step's records or children, which no index keeps in order, without reading them all for each page.

Such an index would slow every step. Instead the first page lists the places of the rest, which are then read by those.
"""

import asyncio
import bisect
from array import array
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from runs.engine.batcher import Batcher

T = TypeVar("T")

_KEPT_SECONDS = 60


class _Listing(NamedTuple):
    places: Sequence[int]
    page_size: int
    expiry: asyncio.TimerHandle


class Listings:
    """Only a short cut: any server can answer for any page, at the cost of one more listing."""

    def __init__(self, reader: Batcher) -> None:
        self._reader = reader
        self._by_lease: dict[tuple[str, str], _Listing] = {}

    async def page(
        self,
        statement: str,
        token: str,
        take: Callable[[list[Any]], Awaitable[list[T]]],
        *,
        cursor: int,
        limit: int,
        **parameters: Any,
    ) -> tuple[list[T], int | None]:
        """Return what `take` makes of the first rows after the cursor, and the next cursor.

        The statement gives each row its `place`, and the first row the `places` of all that it found.
        """
        key, parameters = (statement, token), parameters | {"cursor": cursor, "limit": limit}
        rows: list[Any] = []
        if (listing := self._forget(key)) and cursor >= listing.places[0]:
            places = listing.places
            start = bisect.bisect_right(places, cursor)
            if known := list(places[start : start + min(limit, listing.page_size)]):
                rows = await self._reader.run(statement, known=known, **parameters)
        is_fresh = not rows  # More may have come since an old listing, so only a fresh one can be the last.
        if is_fresh:
            rows = await self._reader.run(statement, known=[], **parameters)
            places = rows[0].places if rows else []
        items = await take(rows)
        if is_fresh and len(items) == len(places):
            return items, None
        self._forget(key)
        expiry = asyncio.get_running_loop().call_later(_KEPT_SECONDS, self._forget, key)
        # Few are taken where they are large, and the others would be read again for each page.
        self._by_lease[key] = _Listing(array("q", places) if is_fresh else places, 2 * len(items), expiry)
        return items, rows[len(items) - 1].place

    def _forget(self, key: tuple[str, str]) -> _Listing | None:
        if listing := self._by_lease.pop(key, None):
            listing.expiry.cancel()
        return listing
