"""Name calls by their content and occurrence, so that the names are the same in every attempt."""

from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass
from hashlib import blake2b

from atfgraph.replay.entries import Called, Cancelled, Entry, Failed, Spawned


def digest(*parts: bytes) -> str:
    return blake2b(b"\0".join(parts), digest_size=12).hexdigest()


@dataclass(slots=True)
class EarlierCall:
    content: str
    branch: int | None
    occurrence: int
    retry_occurrence: int  # That of the call which a retry makes in its place.


def calls_for_retry(entries: Iterable[Entry]) -> list[EarlierCall]:
    """Return the calls on the tapes of earlier attempts.

    A call that succeeded changes numbers with an equal one that had failed before it in the same task. Otherwise a
    loop that tries again would make its first try afresh, and so do twice what its second try had done.
    """
    calls, failed, spawned = list[Called](), set[str](), dict[int | None, Spawned]()
    for entry in entries:
        if type(entry) is Called:
            calls.append(entry)
            failed.discard(entry.id)
        elif isinstance(entry, Failed | Cancelled):
            failed.add(entry.id)
        elif type(entry) is Spawned:
            spawned[entry.branch] = entry
    together = Counter(each.first for each in spawned.values())
    earlier = [EarlierCall(each.content, each.branch, each.occurrence, each.occurrence) for each in calls]
    tries: dict[tuple[str, int | None], deque[EarlierCall]] = {}
    for call, place in zip(calls, earlier, strict=True) if failed else ():
        branch = call.branch
        if (task := spawned.get(branch)) and together[task.first] == 1:  # As `wait_for` starts one for each try.
            branch = task.parent
        before = tries.setdefault((call.content, branch), deque())
        if call.id in failed:
            before.append(place)
        elif before:
            first = before.popleft()
            first.retry_occurrence, place.retry_occurrence = place.retry_occurrence, first.retry_occurrence
            before.append(place)
    return earlier


class Occurrences:
    """Numbers equal calls from 1, passing over the numbers of those that are `recorded`.

    After a retry, a branch gets the numbers that it had `earlier`, whichever branch arrives first this time.
    """

    def __init__(self, recorded: Iterable[Called] = (), earlier: Iterable[EarlierCall] = ()) -> None:
        self._counts: dict[str, int] = {}
        self._taken = {(each.content, each.occurrence) for each in recorded} if recorded else set()
        self._earlier: dict[tuple[str, int | None], deque[EarlierCall]] = {}
        for each in earlier:
            self._earlier.setdefault((each.content, each.branch), deque()).append(each)

    def take(self, content: str, branch: int | None = None, *, keeps_failure: bool = False) -> int:
        number = self._counts.get(content, 0) + 1
        earlier = self._earlier.get((content, branch)) if self._earlier else None
        while earlier:
            place = earlier.popleft()
            for own in (place.occurrence,) if keeps_failure else (place.retry_occurrence, place.occurrence):
                if own >= number and (content, own) not in self._taken:
                    self._taken.add((content, own))
                    return own
        while self._taken and (content, number) in self._taken:
            number += 1
        self._counts[content] = number
        return number

    def release(self, call: Called) -> None:
        self._taken.discard((call.content, call.occurrence))
