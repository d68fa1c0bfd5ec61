"""Run a generated handler on the real scheduler and a simulated clock, and replay it from every prefix of its tape."""

import asyncio
import contextlib
import random
import selectors
from collections import Counter
from contextvars import Context
from types import SimpleNamespace
from unittest import mock

import msgspec

from atfgraph.replay.call import Call
from atfgraph.replay.entries import Armed, Segment, Spawned
from atfgraph.replay.history import History
from atfgraph.replay.hooks import Activation, Hooks, active
from atfgraph.replay.scheduler import Scheduler
from atfgraph.replay.tape import Tape
from tests.replay import library
from tests.replay.programs import Player, program_for

_HUNG_SECONDS = 2000


class _Selector(selectors.SelectSelector):
    now = 0.0

    def select(self, timeout=None):
        self.now += timeout or 0.00002  # A turn of the loop takes time too, or one that spins would stop the clock.
        return []


class _Loop(asyncio.SelectorEventLoop):
    def __init__(self):
        super().__init__(_Selector())
        self.errors = []

    def call_exception_handler(self, context):
        if "never retrieved" not in context["message"]:  # As by the tasks that a race leaves behind.
            self.errors.append(context)

    def time(self):
        return self._selector.now


class _Call(Call):
    def __init__(self, world, kind, asked):
        super().__init__(kind, "", repr(asked))
        self.world, self.asked = world, asked

    def start(self):
        """A child is stored as it starts, and goes on through a crash. A value of `once` is stored when it is there."""
        world = self.world
        world.tape.save_if_urgent()
        if self.id not in world.stored:
            effect = self.asked, world.wall() + world.duration(), world.chance.random()
            if self.kind == "once":
                self.timer = world.later(effect[1] - world.wall(), self._record, effect)
                return
            world.store(self.id, effect)
        effect = world.stored[self.id]
        if self.kind == "once" or effect[1] <= world.wall():
            self._end(effect)
        else:
            self.timer = world.later(effect[1] - world.wall(), self._end, effect)

    def _record(self, effect):
        self.world.tape.save_if_urgent()
        self.world.store(self.id, effect)
        self._end(effect)

    def _end(self, effect):
        self.ended_at = effect[1] if self.kind == "child" else None
        self.finish(effect)

    def stop(self):
        with contextlib.suppress(AttributeError):
            self.timer.cancel()


class _World:
    """One pass. `writes` is all that it made durable, in order, with the time of each."""

    def __init__(self, seed, writes=(), wall=0.0):
        self.chance, self.writes, self.made, self.is_swapped = random.Random(seed), [], set(), False
        self._hooks = Hooks.of(asyncio.get_running_loop())
        self.later, self._offset = self._hooks.real_call_later, wall - self._hooks.real_time()
        self.pool = None if self.chance.random() < 0.5 else "started by another handler"
        self.stored = {name: effect for _, name, effect in writes if name}
        entries = [entry for _, name, entry in writes if not name]
        self.history = History([msgspec.json.encode(Segment("", None, entries))]) if writes else None
        self.tape = Tape(self._store_segment)

    def wall(self):
        return self._hooks.real_time() + self._offset

    def duration(self):
        return self.chance.choice([0.002, 0.01, 0.03]) * self.chance.random()

    def store(self, name, effect):
        self.stored[name] = effect
        self.writes.append((self.wall(), name, effect))

    def _store_segment(self, _, segment):
        self.writes += [(self.wall(), None, each) for each in msgspec.json.decode(segment, type=Segment).entries]

    async def plain_io(self):
        done = asyncio.get_running_loop().create_future()
        seconds = self.duration() * self.chance.choice([0.1, 1, 1, 1, 100])
        self.later(seconds, lambda: done.done() or done.set_result(None))
        await done

    def library_io(self):
        return library.request(self)

    def child(self, site, decision=None):
        return self._perform("child", (site, decision))

    def once(self, site):
        return self._perform("once", (site, None))

    async def _perform(self, kind, asked):
        if not self.scheduler.is_open:
            raise asyncio.CancelledError
        self.scheduler.issue(call := _Call(self, kind, asked))
        try:
            given, _, value = await self.scheduler.receive(call)
        finally:
            self.made.add(call.id)
            self.scheduler.close_call(call)
        self.is_swapped |= given != asked
        return value

    async def run(self, program, io_races, is_strict=False):
        ending = asyncio.get_running_loop().create_future()

        def end(how):
            if not ending.done():
                self.made |= self.scheduler.open.keys()
                self.tape.save()
                self.activation.end()
                self.scheduler.close()
                ending.set_result(how)

        async def handler():
            self.tape.resume(None, is_strict=is_strict)
            self.scheduler = Scheduler(
                task, self.tape, self.history, lambda _: end("loud"), package="programs", seed="", wall=self.wall
            )
            self.activation = Activation(self._hooks, lambda: self.scheduler)
            active.set(self.activation)
            try:
                await Player(self, io_races).play(program)
                end("loud" if self.scheduler.unfinished() else "ended")
            except (Exception, asyncio.CancelledError) as error:
                end(f"raised {error!r}")

        task = asyncio.get_running_loop().create_task(handler(), context=Context())
        timer = self.later(_HUNG_SECONDS, end, "hung")
        try:
            return await ending
        finally:
            timer.cancel()
            task.cancel()


def _verdict(ending, before, world):
    """`before` is what had been stored at the crash."""
    if world.is_swapped:
        return "another call's value"
    decisions = {}
    for (site, decision), _, _ in world.stored.values():
        if decisions.setdefault(site, decision) != decision:
            return "silent"  # Both effects began, whatever became of the step.
    if ending != "ended":
        return ending
    return "same" if before <= world.made else "silent"


async def _trial(seed, io_races, is_ordered):
    program, first, chance = program_for(seed), _World(seed), random.Random(seed)
    if (ending := await first.run(program, io_races)) != "ended":
        return [f"first pass {ending}"]
    verdicts = []
    for length, (at, _, written) in enumerate(first.writes, 1):
        if isinstance(written, Armed | Spawned):  # These say nothing without the entry that follows.
            continue
        is_strict = chance.random() < 0.5
        world = _World(f"{seed}/{length}", first.writes[:length], at + chance.choice([0, 0.01, 60]))
        if not is_ordered:
            world.history.order.clear()
        before = set(world.stored)
        verdicts.append(_verdict(await world.run(program, io_races, is_strict), before, world))
    return verdicts


def tally(seeds, *, io_races, is_ordered=True):
    """Return how many replays came to each verdict, and a seed for each. Half are strict, as after a wait."""
    counts, examples = Counter(), {}
    with asyncio.Runner(loop_factory=_Loop) as runner:
        clock = SimpleNamespace(monotonic=Hooks.of(runner.get_loop()).real_time)
        with mock.patch("atfgraph.replay.scheduler.time", clock):
            for seed in seeds:
                assert not runner.get_loop().errors, (seed, runner.get_loop().errors)
                for verdict in runner.run(_trial(seed, io_races, is_ordered)):
                    counts[verdict] += 1
                    examples.setdefault(verdict, []).append(seed) if counts[verdict] <= 5 else None
    return counts, examples
