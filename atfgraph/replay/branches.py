"""Give each task of a handler an identity that is the same in every pass."""

import asyncio
from typing import Any

from xxhash import xxh3_64_intdigest

from atfgraph.replay.entries import Spawned

_ROOT, _SHARED = 0, 1
_PRIME = 2**31 - 1


class Branch:
    """A task. Its `id` is a digest of its path: its parent's, that one's calls so far, its name and its count."""

    is_own = True  # False if a library started it with no code of its own, as on `asyncio.sleep`.
    live: dict["Branch", None]  # All of its handler's that have not ended.
    counts: dict[str, int] | None = None
    is_done = False
    is_waiting = False  # For a call's outcome.
    is_declared_idle = False
    live_tasks = 0  # Of those that it has started.
    calls = 0  # Not counting the optional ones.
    held = 0  # Its calls that a replay has not let start.
    opened = closed = 0  # Calls, with those of the branches below it.
    spawned = finished = 0  # The ids of its children, and of those that ran to their end, each folded into one number.
    order = 0  # The order in which those ended that had made calls, likewise.
    unrecorded_timers: dict[Any, None] | None = None
    entry: Spawned | None = None  # Until it is on the tape.
    breath = (-1, 0)  # The callback in which it last started a task, with the first that it started there.

    def __init__(self, branch_id: int, parent: "Branch | None", task: "asyncio.Task[Any] | None" = None) -> None:
        self.id, self.task = branch_id, task
        self.parent = self.spawner = parent

    def count(self, name: str) -> int:
        """Tasks and timers are counted by name and since the last call, so that a library's shift no others."""
        self.counts = self.counts or {}
        number = self.counts.get(name, 0)
        self.counts[name] = number + 1
        return number

    def count_call(self) -> None:
        self.calls += 1
        self.counts = None

    @property
    def subtasks(self) -> tuple[int, int, int] | None:
        return (self.spawned, self.finished, self.order) if self.spawned else None

    def live_parent(self) -> "Branch | None":
        """Forget those above it that have ended, or a chain of tasks that each start the next would grow for ever."""
        while (above := self.parent) and above.is_done and above.entry is None:
            self.parent = above.parent
        return above

    def end(self, task: "asyncio.Task[Any]") -> None:
        self.is_done, self.task = True, None
        self.live.pop(self, None)
        if parent := self.spawner:
            parent.live_tasks -= 1
        if parent and not task.cancelled():
            parent.finished ^= self.id
            if self.opened:
                parent.order = (parent.order * 31 + self.id) % _PRIME
        self.spawner = None


class _BranchTask(asyncio.Task[Any]):
    """asyncio iterates over sets of tasks, whose order would otherwise follow their addresses."""

    def __init__(self, coroutine: Any, branch: Branch, owner: object, seed: int, **options: Any) -> None:
        self.branch, self.owner, self._hash = branch, owner, branch.id ^ seed
        super().__init__(coroutine, **options)

    def __hash__(self) -> int:
        return self._hash


class Branches:
    """`seed` is the same in each pass of a step. It keeps the tasks of different steps apart in asyncio's own set."""

    def __init__(self, root: "asyncio.Task[Any] | None", seed: str, *, remembers: bool) -> None:
        self.root = Branch(_ROOT, None, root)
        self.shared = Branch(_SHARED, self.root)  # For callbacks and threads, which have no task of the handler's.
        self.live: dict[Branch, None] = {self.root: None}
        self.by_id: dict[int, Branch] | None = {_ROOT: self.root, _SHARED: self.shared} if remembers else None
        self._seed = xxh3_64_intdigest(seed.encode()) >> 16
        self._owner = object()

    def current(self) -> Branch:
        task = asyncio.current_task()
        if task is self.root.task:
            return self.root
        return task.branch if type(task) is _BranchTask and task.owner is self._owner else self.shared

    def share(self) -> None:
        """Count the calls of this task, which a thread has started, as those of all threads."""
        if type(task := asyncio.current_task()) is _BranchTask:
            task.branch = self.shared

    def spawn(self, coroutine: Any, callback: int, options: dict[str, Any]) -> "_BranchTask":
        parent, name = self.current(), getattr(coroutine, "__name__", "")
        path = f"{parent.id} {parent.calls} {name} {parent.count(name)}"
        branch = Branch(xxh3_64_intdigest(path.encode()) >> 16, parent)
        branch.task = task = _BranchTask(coroutine, branch, self._owner, self._seed, **options)
        if parent.breath[0] != callback:
            parent.breath = callback, branch.id
        branch.entry = Spawned(branch.id, parent.id, parent.calls, parent.breath[1])
        parent.spawned ^= branch.id
        parent.live_tasks += 1
        self.live[branch] = None
        if self.by_id is not None:
            self.by_id[branch.id] = branch
        branch.live = self.live
        task.add_done_callback(branch.end, context=options.get("context"))
        return task

    def unrecorded(self, branch: Branch) -> list[Spawned]:
        """Return, once, the entries that say where this branch came from."""
        entries: list[Spawned] = []
        above: Branch | None = branch
        while above and above.entry:
            entries.append(above.entry)
            above.entry, above = None, above.parent
        return entries

    def close(self) -> None:
        self.live.clear()
        self.by_id = self.root.task = None
