"""Name calls by their content and occurrence, so that the names are the same in every attempt."""

from collections import deque
from collections.abc import Iterable
from hashlib import blake2b

from atfgraph.replay.entries import Called


def digest(*parts: bytes) -> str:
    return blake2b(b"\0".join(parts), digest_size=12).hexdigest()


class Occurrences:
    """Numbers equal calls from 1, passing over the numbers of those that are `recorded`.

    After a retry, a branch gets the numbers that it had `earlier`, whichever branch arrives first this time.
    """

    def __init__(self, recorded: Iterable[Called] = (), earlier: Iterable[Called] = ()) -> None:
        self._counts: dict[str, int] = {}
        self._taken = {(each.content, each.occurrence) for each in recorded} if recorded else set()
        self._earlier: dict[tuple[str, int | None], deque[int]] = {}
        for each in earlier:
            self._earlier.setdefault((each.content, each.branch), deque()).append(each.occurrence)

    def take(self, content: str, branch: int | None = None) -> int:
        number = self._counts.get(content, 0) + 1
        earlier = self._earlier.get((content, branch)) if self._earlier else None
        while earlier:
            if (own := earlier.popleft()) >= number and (content, own) not in self._taken:
                self._taken.add((content, own))
                return own
        while self._taken and (content, number) in self._taken:
            number += 1
        self._counts[content] = number
        return number

    def release(self, call: Called) -> None:
        self._taken.discard((call.content, call.occurrence))
