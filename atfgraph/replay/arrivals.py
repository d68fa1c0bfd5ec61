"""Hold the inputs that are ready for a handler, in the order in which they came about."""

import heapq
import math

from atfgraph.replay.call import Call
from atfgraph.replay.timers import Timer

# Each delivery takes a few turns of the loop, so a backlog goes in groups, of one part in this many.
_BACKLOG_PARTS = 8


class Arrivals:
    """An input leaves when its `arrival` is set to None."""

    def __init__(self) -> None:
        self.heap: list[tuple[float, int, Call | Timer]] = []
        self._count = 0
        self._last_ended_at = -math.inf

    def number(self) -> int:
        """Of inputs with the same time, the one with the lower number goes first."""
        self._count += 1
        return self._count

    def add(self, input: Call | Timer, at: float, number: int) -> None:
        """A call may be added before it has its outcome. What came later then waits while that is fetched."""
        input.arrival = arrival = at, number, input
        heapq.heappush(self.heap, arrival)

    def first(self) -> Call | Timer | None:
        heap = self.heap
        while heap and heap[0][2].arrival is not heap[0]:
            heapq.heappop(heap)
        if not heap or (isinstance(input := heap[0][2], Call) and input.outcome is None):
            return None
        return input

    def take_calls(self, first: Call) -> tuple[list[Call], bool]:
        """Return the calls to deliver together, and whether a replay would do the same with no tape to tell it.

        It would deliver stored outcomes in the order of their times, and those of one moment together.
        """
        calls: list[Call] = []
        input: Call | Timer | None = first
        ended_at, most = first.ended_at, len(self.heap) // _BACKLOG_PARTS
        is_default = ended_at is not None and ended_at > self._last_ended_at
        while isinstance(input, Call) and (not calls or len(calls) < most or (ended_at and input.ended_at == ended_at)):
            heapq.heappop(self.heap)
            calls.append(input)
            is_default &= input.ended_at == ended_at
            self._last_ended_at = max(self._last_ended_at, input.ended_at or -math.inf)
            input = self.first()
        return calls, is_default
