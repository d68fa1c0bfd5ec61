"""Hold the database to what callers were told. It reads the tables with SQL of its own, and imports no atfgraph."""

import json
import re
from collections import Counter, defaultdict
from itertools import pairwise

import psycopg
from psycopg.rows import namedtuple_row

from tests.chaos.trees import CONCURRENCY, tree_for, value_of, walk

_ENDS = ("completed", "failed", "cancelled", "timed_out")
_LETTERS = {"queued": "q", "started": "s", "progress": "p", "requeued": "r", "completed": "C"}
# A wait completes without having started. A step may be ended from outside in any state.
_STEP_LIFE, _WAIT_LIFE = re.compile(r"q(sp*r)*(sp*C|(sp*)?E)"), re.compile(r"q[CE]")
_RUNS_AT_ONCE = 500

_STEPS = """
    SELECT id::text, root_id::text, parent_id::text, kind, state, attempt, superseded, last_sequence, error
    FROM runs_step WHERE id = ANY (%(ids)s::uuid[]) OR (parent_id IS NOT NULL AND root_id = ANY (%(ids)s::uuid[]))
"""
_EVENTS = """
    SELECT step_id::text, sequence, type, position, at, body FROM unnest(%s::uuid[]) AS step (id),
        LATERAL (SELECT * FROM runs_event WHERE step_id = step.id ORDER BY sequence) AS event
"""
_MOST_AT_ONCE = """
    SELECT coalesce(max(running), 0) FROM (
        SELECT sum(change) OVER (ORDER BY at, change) AS running
        FROM runs_attempt AS attempt JOIN runs_step AS step ON step.id = step_id AND target = 'chaos.limited',
            LATERAL (VALUES (attempt.started_at, 1), (attempt.finished_at, -1)) AS moment (at, change)
    ) AS moments
"""


class Checker:
    def __init__(self, database_url, seed):
        self.violations = defaultdict(list)
        self.totals = Counter()
        self._url, self._seed = database_url, seed
        self._turns = defaultdict(list)

    def check(self, promises):
        with psycopg.connect(self._url, row_factory=namedtuple_row, options="-c jit=off") as self._database:
            self._database.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
            for start in range(0, len(promises), _RUNS_AT_ONCE):
                self._check_runs(promises[start : start + _RUNS_AT_ONCE])
            self._check_sessions()
            self._check_leftovers(promises)
        return self

    def _require(self, holds, kind, step_id, detail):
        if not holds:
            self.violations[kind].append(f"{step_id}: {detail}")
        return holds

    def _rows(self, text, parameters=None):
        return self._database.execute(text, parameters, binary=True).fetchall()

    def _check_runs(self, promises):
        steps = self._rows(_STEPS, {"ids": [promise.id for promise in promises if promise.id]})
        self._logs, self._children = defaultdict(list), defaultdict(list)
        for event in self._rows(_EVENTS, [[step.id for step in steps]]):
            self._logs[event.step_id].append(event)
        for step in steps:
            self._children[step.parent_id].append(step)
        roots = {root.id: root for root in self._children[None]}
        for promise in promises:
            self._require(not promise.surprise, "caller got an error", promise.id, promise.surprise)
            if promise.id and self._require(promise.id in roots, "lost", promise.id, "was acknowledged"):
                self._check_run(promise, roots[promise.id])

    def _check_run(self, promise, root):
        tree, log = tree_for(self._seed, promise.number), self._logs[root.id]
        self.totals["runs"] += 1
        self.totals[f"runs {root.state}"] += 1
        self._check_step(root, tree, None, may_be_cancelled=promise.was_cancelled)
        if promise.session:
            self._turns[promise.session].append((promise, root.state, log))
        if root.state not in _ENDS or promise.surprise:
            return
        if self._require(promise.status, "caller never answered", root.id, f"is {root.state}"):
            self._require(promise.status == root.state, "outcome changed", root.id, f"{promise.status}, {root.state}")
        if root.state == "completed" and (result := _json(log[-1].body)) and "tally" in result:
            self._require(promise.result in (None, result), "outcome changed", root.id, f"{promise.result}, {result}")
            tally = sum(node["n"] for node in walk(tree) if node["kind"] == "noisy")
            self._require(result["tally"] == tally, "wrong memory", root.id, f"{result['tally']}, not {tally}")

    def _check_step(self, step, tree, fence, *, may_be_cancelled):
        """`fence` is the event with which a step above it was cancelled or failed."""
        log = self._logs[step.id]
        self.totals["waits" if step.kind else "steps"] += 1
        if not self._require(step.state in _ENDS, "stuck", step.id, f"{tree and tree['kind']} is {step.state}"):
            may_be_cancelled = True
        else:
            self._check_log(step, log)
        if step.kind:
            return
        expected = {"doomed": "failed", "endless": "cancelled"}.get(tree["kind"], "completed")
        is_right = step.state in (expected, "cancelled" if may_be_cancelled else expected) or step.state not in _ENDS
        self._require(is_right, "wrong outcome", step.id, f"{tree['kind']} is {step.state}: {step.error!r:.400}")
        self._check_writes(step, tree, log)
        if fence:
            late = [each.type for each in log if each.type != "cancelled" and _follows(each, fence)]
            self._require(not late, "ran under an ended step", step.id, late)
        elif step.state in _ENDS and step.state != "completed":
            fence = log[-1]
        self._check_children(step, tree, fence, may_be_cancelled or step.state == "failed")

    def _check_log(self, step, log):
        types = [event.type for event in log]
        numbers = [event.sequence for event in log]
        self._require(numbers == list(range(1, step.last_sequence + 1)), "gap in events", step.id, numbers)
        self._require([each for each in types if each in _ENDS] == [step.state], "not one ending", step.id, types)
        life = "".join(_LETTERS.get(each, "E") for each in types)
        self._require((_WAIT_LIFE if step.kind else _STEP_LIFE).fullmatch(life), "impossible life", step.id, types)

    def _check_writes(self, step, tree, log):
        """Whatever a handler wrote names its attempt, which must be the one that held the lease just then."""
        started, holder, said = 0, None, []
        for event in log:
            if event.type == "started":
                holder = started = started + 1
            elif event.type in ("progress", "completed"):
                data = _json(event.body) or {}
                is_current = holder and data.get("attempt", holder) == holder
                self._require(is_current, "stale write", step.id, f"{data!r:.200} while the holder was {holder}")
                if event.type == "progress":
                    said.append(data)
                elif data:
                    self._require(data["value"] == value_of(tree), "wrong result", step.id, f"{data!r:.200}")
            if event.type == "requeued":
                self.totals[f"attempts {(_json(event.body) or {}).get('code')}"] += 1
            if event.type == "requeued" or event.type in _ENDS:
                holder = None
        if said or tree["kind"] == "noisy":
            onces = sum("once" in each for each in said)
            self._require(onces <= 1 and len(said) == len(set(map(str, said))), "recorded twice", step.id, said)
            self._require(len({each["key"] for each in said if "key" in each}) <= 1, "key changed", step.id, said)
            self._require(sum("verdict" in each for each in said) <= 1, "another path", step.id, said)
            is_whole = step.state != "completed" or tree["kind"] != "noisy" or (onces and len(said) > 1)
            self._require(is_whole, "lost", step.id, f"logged only {said}")

    def _check_children(self, step, tree, fence, may_be_cancelled):
        planned = {child["name"]: child for child in tree.get("children", ())}
        wanted, found = Counter(child["name"] for child in tree.get("children", ())), Counter()
        is_race = tree["kind"] == "race"
        for child in self._children[step.id]:
            birth = self._logs[child.id][0]
            before = [each.type for each in self._logs[step.id] if each.position < birth.position]
            self._require(before[-1] in ("started", "progress"), "stale write", child.id, f"made after {before[-1]}")
            name = "its wait" if child.kind else _json(birth.body)["tree"]["name"]
            if child.superseded:
                self._require(child.state != "completed", "lost", child.id, "completed, and was set aside")
            else:
                found[name] += 1
            if child.kind or self._require(name in planned, "wrong child", child.id, name):
                self._check_step(child, planned.get(name), fence, may_be_cancelled=may_be_cancelled or is_race)
        if tree["kind"] in ("napping", "parking", "listening", "asking", "endless"):
            wanted["its wait"] = 1
        self._require(not found - wanted, "child exists twice", step.id, dict(found - wanted))
        if step.state == "completed" and not is_race:
            self._require(not wanted - found, "lost", step.id, f"lacks {dict(wanted - found)}")

    def _check_sessions(self):
        for turns in self._turns.values():
            ran = [(promise, log) for promise, _, log in turns if any(each.type == "started" for each in log)]
            for (_, earlier), (promise, later) in pairwise(ran):
                self._require(later[1].position > earlier[-1].position, "turns overlapped", promise.id, promise.session)
            for place, (promise, _, _) in enumerate(turns):
                if promise.result:
                    seen, so_far = promise.result["turns"], turns[: place + 1]
                    due = [each.number for each, state, _ in so_far if state == "completed" or each.number in seen]
                    self._require(seen == due, "wrong memory", promise.id, f"saw the turns {seen}, not {due}")

    def _check_leftovers(self, promises):
        for table in ("runs_lease", "runs_queueentry", "runs_turn", "runs_closing"):
            for row in self._rows(f"SELECT step_id::text, row::text FROM {table} AS row"):
                self._require(False, "left held", row.step_id, f"{table} {row.row}")
        ((roots,),) = self._rows("SELECT count(*) FROM runs_step WHERE parent_id IS NULL")
        self._require(roots <= len(promises), "run exists twice", "all", f"{roots} for {len(promises)} submissions")
        ((most,),) = self._rows(_MOST_AT_ONCE)
        self._require(most <= CONCURRENCY, "limit exceeded", "chaos.limited", f"{most} ran at once")


def _json(body):
    """None for a large payload, which is stored elsewhere. Its parent's value shows whether it was right."""
    return None if not body or body[0] == 0 else json.loads(body)


def _follows(event, other):
    """Events that one statement wrote have the same time, and no order."""
    return event.position > other.position and event.at > other.at
