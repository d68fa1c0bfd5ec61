"""How open pages share the server's time, by a clock that the test moves."""

from types import SimpleNamespace

import pytest

from runs.views import pace as pacing

COST = 0.01


def share_used(monkeypatch, *, pages, news_a_second, changes_every):
    """Of a core, over a minute, by pages that are drawn as soon after each change as they may be."""
    service, now, used = SimpleNamespace(news_count=0), 100.0, 0.0
    monkeypatch.setattr(pacing, "time", SimpleNamespace(monotonic=lambda: now))
    budget = pacing.Budget(service)
    due = {pacing.Pace(budget, 0): now for _ in range(pages)}
    for _ in range(6000):
        now += 0.01
        service.news_count += news_a_second / 100
        for pace, at in due.items():
            if at <= now and pace.seconds_to_rest() <= 0:
                pace.spend(COST)
                used, due[pace] = used + COST, now + changes_every
    return used / 60


@pytest.mark.parametrize("pages", [1, 10])
@pytest.mark.parametrize("changes_every", [0, 0.3, 1])
def test_however_many_are_open_they_take_little_from_a_busy_server(monkeypatch, pages, changes_every):
    assert share_used(monkeypatch, pages=pages, news_a_second=50_000, changes_every=changes_every) < 0.08


def test_on_a_quiet_server_no_change_has_to_wait(monkeypatch):
    assert share_used(monkeypatch, pages=10, news_a_second=10, changes_every=1) == pytest.approx(0.1, rel=0.02)
