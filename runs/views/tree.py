"""Choose which steps of a run to show, from an outline that is cheap to read however large the run is."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, get_args

from atfgraph.wire.steps import TERMINAL, Status
from runs.queries import fetch

FAILED = ("failed", "timed_out")
MOST_OUTLINED = 25_000
MORE_AT_A_TIME = 100
_FOLDED_ABOVE, _KEPT_OF_A_FOLD = 12, 6
_MOST_ROWS, _MOST_INDENTS = 120, 8

_COLUMNS = "id::text, parent_id::text, state, depth, kind, join_name"
_FIRST = f"SELECT {_COLUMNS} FROM runs_step WHERE root_id = %s AND depth > 0 ORDER BY number LIMIT %s"
# Of a run too large to outline whole: its first failures and the wanted step, each with the steps above it.
_NOTABLE = f"""
WITH RECURSIVE notable (id) AS (
    SELECT %s::uuid
    UNION (SELECT id FROM runs_step WHERE root_id = %s AND depth > 0 AND state = ANY (%s) LIMIT 1000)
    UNION SELECT (SELECT parent_id FROM runs_step WHERE id = notable.id) FROM notable WHERE id IS NOT NULL
)
SELECT {_COLUMNS} FROM runs_step WHERE id = ANY (ARRAY(SELECT id FROM notable)) AND root_id = %s ORDER BY number
"""


class Entry(NamedTuple):
    id: str
    parent_id: str | None
    state: str
    depth: int
    kind: str | None
    join: str | None


@dataclass
class Row:
    """A step, or with `tally` the summary of the children of the step `id`, `hidden` of which have no row."""

    id: str
    depth: int
    parent_id: str | None
    has_children: bool = False
    is_shut: bool = False
    tally: list[tuple[str, int]] | None = None
    total: int = 0
    hidden: int = 0
    step: Any = None
    bars: Any = None
    about: str = ""  # What tells it from its siblings: its input, or what a wait is for.

    @property
    def indent(self) -> int:
        return min(self.depth, _MOST_INDENTS)


def tally(entries: Iterable[Entry]) -> list[tuple[str, int]]:
    counts = Counter(entry.state for entry in entries)
    return [(state, counts[state]) for state in dict.fromkeys((*FAILED, *get_args(Status))) if counts[state]]


class Outline:
    def __init__(self, root_id: str, state: str, wanted: str) -> None:
        self.root = Entry(root_id, None, state, 0, None, None)
        rows = fetch(_FIRST, [root_id, MOST_OUTLINED + 1])
        self.is_cut = len(rows) > MOST_OUTLINED
        if self.is_cut:
            rows[MOST_OUTLINED:] = fetch(_NOTABLE, [wanted, root_id, list(FAILED), root_id])
        self.entries = {root_id: self.root} | {row[0]: Entry._make(row) for row in rows}
        self.children: defaultdict[str | None, list[Entry]] = defaultdict(list)
        for entry in self.entries.values():
            self.children[entry.parent_id].append(entry)
        self.failures = [entry for entry in self.entries.values() if entry.state in FAILED and not entry.kind]

    def deepest_failure(self) -> Entry:
        """One that failed all the way up to the root comes before one that some step put up with."""
        fatal: set[str | None] = {None}
        for entry in self.failures:  # Parents come first.
            if entry.parent_id in fatal:
                fatal.add(entry.id)
        return max(self.failures, key=lambda entry: (entry.id in fatal, entry.depth), default=self.root)

    def with_ancestors(self, entries: Iterable[Entry]) -> set[str]:
        found: set[str] = set()
        for each in entries:
            entry: Entry | None = each
            while entry and entry.id not in found:
                found.add(entry.id)
                entry = self.entries.get(entry.parent_id or "")
        return found

    def rows(self, selected: Entry, more: Counter[str], shut: set[str], held: set[str]) -> list[Row]:
        shown = self._choose(selected, more, shut, held)
        rows, pending = [], [self.root]
        while pending:  # Not recursion: a path can be deeper than Python's stack.
            entry = pending.pop()
            children, kept = self.children[entry.id], shown.get(entry.id, [])
            rows.append(Row(entry.id, entry.depth, entry.parent_id, bool(children), entry.id in shut))
            if entry.id not in shut and (len(kept) < len(children) or len(children) > _FOLDED_ABOVE):
                total, hidden = len(children), len(children) - len(kept)
                rows.append(Row(entry.id, entry.depth + 1, entry.id, tally=tally(children), total=total, hidden=hidden))
            pending += reversed(kept)
        return rows

    def _choose(self, selected: Entry, more: Counter[str], shut: set[str], held: set[str]) -> dict[str, list[Entry]]:
        """Level by level until the page is full. The way to the selected step, and what is asked for or read, fit."""
        way = self.with_ancestors([selected, *(self.entries[each] for each in (*more, *held) if each in self.entries)])
        troubled = self.with_ancestors(self.failures)
        shown: dict[str, list[Entry]] = {}
        room, pending = _MOST_ROWS, deque([self.root])
        while pending:
            parent = pending.popleft()
            if parent.id in shut:
                continue
            children, count = self.children[parent.id], _FOLDED_ABOVE
            if len(children) > _FOLDED_ABOVE:
                children = sorted(children, key=lambda each: (each.id not in troubled, each.state in TERMINAL))
                count = _KEPT_OF_A_FOLD
            count = min(count, max(room, 0), len(children))
            room -= count
            count += more[parent.id] * MORE_AT_A_TIME
            # Those being read come out of the same count, or a fold would grow for as long as someone looked at it.
            first = {each.id for each in sorted(children, key=lambda each: each.id not in held)[:count]}
            shown[parent.id] = [each for each in children if each.id in first or each.id in way]
            pending += shown[parent.id]
        return shown
