"""Generated handlers, crashed at every prefix of their tapes. `python -m tests.replay` runs as many as are wanted."""

from tests.replay.crashes import tally


def test_where_every_race_is_among_recorded_inputs_each_replay_takes_the_same_path():
    counts, examples = tally(range(0, 1200, 2), io_races=False)

    assert counts.keys() == {"same"}, examples
    assert counts["same"] > 5000


def test_where_plain_io_decides_a_race_a_replay_nearly_always_takes_the_same_path_or_fails():
    counts, examples = tally(range(1, 1200, 2), io_races=True)

    assert counts.keys() <= {"same", "loud", "silent"}, examples
    assert counts["silent"] < 0.015 * counts.total() < counts["loud"]


def test_a_scheduler_that_keeps_no_order_is_caught():
    counts, _ = tally(range(0, 100, 2), io_races=False, is_ordered=False)

    assert counts["silent"] > 0.03 * counts.total()
