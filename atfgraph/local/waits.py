"""Sleeps, signals, approvals and delays, for steps that run with no server."""

import asyncio
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import msgspec

from atfgraph.errors import ConflictError
from atfgraph.local.life import Life
from atfgraph.local.step import LocalStep
from atfgraph.node import Node
from atfgraph.wire import payload, waits
from atfgraph.wire.fields import NULL, Done
from atfgraph.wire.ids import new_id
from atfgraph.wire.steps import StepError


@dataclass(eq=False)
class LocalSignal:
    to: LocalStep
    name: str
    data: msgspec.Raw
    taken_by: LocalStep | None = None


class Waits(Life):
    def __init__(self, agents: Iterable[Node]) -> None:
        super().__init__(agents)
        self.deadlines: dict[LocalStep, float] = {}  # Of every open wait and delay.
        self._signals: dict[tuple[str, str], LocalSignal] = {}
        self._timer: asyncio.TimerHandle | None = None

    def hold(self, step: LocalStep, seconds: float | None) -> None:
        self.deadlines[step] = math.inf if seconds is None else self.wall() + seconds
        self.review()

    def review(self) -> None:
        """End each wait that has its answer, or whose time has come."""
        if self._timer:
            self._timer.cancel()
        for step, deadline in list(self.deadlines.items()):
            signal = self._signal_for(step)
            if step.facts.is_finished or signal or deadline <= self.wall():
                del self.deadlines[step]
                if signal:
                    signal.taken_by = step
                    self.answer(step, signal.data)
                elif not step.facts.is_finished:
                    self._elapse(step)
        if (soonest := min(self.deadlines.values(), default=math.inf)) < math.inf:
            self._timer = asyncio.get_running_loop().call_later(soonest - self.wall(), self.review)

    def answer(self, step: LocalStep, result: msgspec.Raw) -> None:
        step.result = result
        self.end(step, "completed")

    def _signal_for(self, step: LocalStep) -> LocalSignal | None:
        if step.wait is None or step.wait.kind != "signal" or step.facts.is_finished:
            return None
        addresses = step.facts.root_id, step.facts.parent_id
        free = (each for each in self._signals.values() if each.taken_by is None and each.to.facts.id in addresses)
        return next((each for each in free if each.name == step.wait.name), None)

    def _elapse(self, step: LocalStep) -> None:
        if step.wait is None:
            self.start(step)
        elif step.wait.kind == "signal":
            self.end(step, "timed_out", StepError("timed_out", "No signal came before the deadline."))
        else:
            self.answer(step, NULL if step.wait.kind == "sleep" else payload.encode(waits.UNDECIDED, "decision"))

    def _on_begin_wait(self, request: waits.BeginWait) -> Any:
        parent = self.held(request)
        request.check()
        if request.key not in parent.children:
            step = self.add(request.kind, request.data, parent, request.key)
            step.wait, step.facts.kind = request, request.kind
            self.hold(step, request.seconds)
        return self.when_finished(parent.children[request.key], request.wait)

    def _on_abandon_wait(self, request: waits.AbandonWait) -> Done:
        parent = self.held(request)
        if step := parent.children.pop(request.key, None):
            self.end(step, "cancelled", StepError("cancelled", "Its handler stopped waiting."))
            for signal in self._signals.values():
                if signal.taken_by is step:
                    signal.taken_by = None
            self.review()
        return Done()

    def _on_check_wait(self, request: waits.CheckWait) -> waits.WaitState:
        def is_stopped(child: LocalStep | None) -> bool:
            return bool(child and (child in self.deadlines or (child.execution and child.execution.is_warm)))

        are_stopped = all(map(is_stopped, map(self.held(request).children.get, request.keys)))
        return waits.WaitState(are_stopped, parkable=are_stopped)

    def _on_list_children(self, request: waits.ListChildren) -> waits.Children:
        def listed(step: LocalStep) -> waits.Child:
            facts = step.facts
            child = waits.Child(facts.id, facts.target, step.key, facts.created_at, facts.finished_at)
            child.prompt = step.wait.name if step.wait else None
            child.result = bytes(step.result).decode() if facts.status == "completed" else None
            return child

        return waits.Children(list(map(listed, self.held(request).children.values())))

    def _on_signal(self, request: waits.Signal) -> Done:
        step, key = self.steps[request.step_id], (request.step_id, request.key or new_id())
        if key not in self._signals:
            if step.facts.is_finished:
                raise ConflictError(
                    f"Step {request.step_id} has ended, so nothing would receive the signal.", code="step_ended"
                )
            self._signals[key] = LocalSignal(step, request.name, request.data)
            self.review()
        return Done()
