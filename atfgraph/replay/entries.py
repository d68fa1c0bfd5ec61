"""What a tape is made of. These are stored, so a field may be added at the end, and none may change its meaning."""

import msgspec

# Where a timer was armed: its branch, how many calls that had made, and the arming function with its callback.
Site = tuple[int, int, str]


class _Entry(msgspec.Struct, array_like=True, gc=False):
    pass


class Spawned(_Entry, tag="spawned"):
    """A task was started by `parent` after that many `calls`, in the same breath as its sibling `first`."""

    branch: int
    parent: int
    calls: int
    first: int


class Called(_Entry, tag="called"):
    """A call was issued. Its place is its `branch` and `number`. See `Call` for the rest."""

    content: str
    occurrence: int
    kind: str
    name: str
    branch: int | None  # None if any branch may make it.
    number: int = 0
    is_optional: bool = False
    is_unordered: bool = False  # It was new to a replay, which gave it its outcome as soon as that came.
    similar: str = ""
    parts: dict[str, str] | None = None
    subtasks: tuple[int, int, int] | None = None  # Which tasks its branch had started, and how they had ended.
    seconds: int = 0  # How long the handler took to get here from its last input.

    @property
    def id(self) -> str:
        return f"{self.content}.{self.occurrence}"


class Observed(_Entry, tag="observed"):
    """What a call saw: the first `kept` characters of what the last call with that content saw, and then `added`."""

    content: str
    occurrence: int
    kept: int
    added: str


class Delivered(_Entry, tag="delivered"):
    """These calls got their outcomes together. For a stream, `times` counts pieces that came one after another."""

    ids: list[str]
    times: int = 1


class Cancelled(_Entry, tag="cancelled"):
    """The handler stopped waiting for this call."""

    id: str


class Failed(_Entry, tag="failed"):
    """This call's outcome was a failure. Only a retry needs to know."""

    id: str


class Armed(_Entry, tag="armed"):
    """The timers of this site up to `number` were set, and that one for `deadline`, in seconds since the epoch."""

    site: Site
    number: int
    deadline: float


class Ticks(msgspec.Struct, array_like=True, gc=False):
    site: Site
    first: int
    last: int


class Fired(_Entry, tag="fired"):
    """These timers fired, in the order of their deadlines. Only those of tickers share an entry."""

    timers: list[Ticks]
    live_tasks: int | None = None  # Of a timeout: how many of the tasks that its branch had started were still running.


class Interrupted(_Entry, tag="interrupted"):
    """The next input did not wait for the handler to fall quiet. It came this many callbacks after the last one."""

    callbacks: int


class Dropped(_Entry, tag="dropped"):
    """A replay over changed data did not make these calls again, so no later one has to."""

    ids: list[str]


class Strict(_Entry, tag="strict"):
    """The handler has waited durably, or has left the recorded order. Every replay must make all of its calls."""


Entry = Spawned | Called | Observed | Delivered | Cancelled | Failed | Armed | Fired | Interrupted | Dropped | Strict


class Segment(msgspec.Struct, array_like=True):
    """The entries of one write. `after` names the segment before it, so that one which was lost leaves no hole."""

    name: str
    after: str | None
    entries: list[Entry]
