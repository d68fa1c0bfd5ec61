"""Ration the time that open pages spend refreshing themselves, so that they cannot slow a busy engine."""

import time

from runs.engine.service import Service

_SHARE_WHEN_BUSY, _SHARE_WHEN_IDLE = 0.065, 0.3  # Of a core.
# What some 600 runs make. CPU time would not tell, as a server that is starved of it uses little.
_BUSY_NEWS_A_SECOND = 4000
_SAMPLE_SECONDS = 0.5
_BURST_SECONDS = 3
_LONGEST_REST_SECONDS = 5


class Budget:
    """The share of a core that some pages together may use, which falls as the engine's work rises."""

    def __init__(self, service: Service) -> None:
        self._service, self._share = service, _SHARE_WHEN_BUSY
        self._clock, self._news = time.monotonic(), service.news_count
        self.paces: set[Pace] = set()

    def seconds_to_earn(self, cost: float, pace: "Pace") -> float:
        """The share is split evenly between the pages that are in debt."""
        clock, news = time.monotonic(), self._service.news_count
        if (passed := clock - self._clock) > _SAMPLE_SECONDS:
            idleness = 1 - (news - self._news) / passed / _BUSY_NEWS_A_SECOND
            self._share, self._clock, self._news = max(_SHARE_WHEN_BUSY, _SHARE_WHEN_IDLE * idleness), clock, news
        return cost * (1 + sum(each.paid_at > clock for each in self.paces if each is not pace)) / self._share


class Pace:
    """One page's account. It may run a little into debt, so the first changes after a quiet time show at once."""

    def __init__(self, budget: Budget, paid_at: float) -> None:
        self._budget, self.paid_at = budget, paid_at
        budget.paces.add(self)

    def spend(self, cost: float) -> None:
        now = time.monotonic()
        owed = max(0.0, self.paid_at - now) + self._budget.seconds_to_earn(cost, self)
        self.paid_at = now + min(owed, _BURST_SECONDS + _LONGEST_REST_SECONDS)

    def seconds_to_rest(self) -> float:
        return max(0.0, self.paid_at - _BURST_SECONDS - time.monotonic())
