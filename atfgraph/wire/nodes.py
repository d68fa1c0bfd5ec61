"""What a node offers."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from atfgraph.errors import NotFound
from atfgraph.wire.fields import Count, Id, Name, Prose, Reply, Request, Seconds, Text, Version
from atfgraph.wire.usage import Budget

Kind = Literal["skill", "traversal"]
Timeout = Annotated[float, Meta(gt=0, le=1e9)]


class Options(Request):
    """How the server treats a capability's steps."""

    max_attempts: Annotated[int, Meta(ge=1, le=1_000_000)] = 1
    max_recoveries: Count = 3
    timeout_seconds: Timeout | None = 300
    queue_timeout_seconds: Timeout | None = 86_400
    backoff: tuple[Seconds, Seconds] = (0.1, 30)
    concurrency: Annotated[int, Meta(ge=1, le=1_000_000)] | None = None  # Across all workers.
    concurrency_key: Text | None = None  # An input field, each of whose values then has that limit to itself.
    budget: Budget | None = None
    schedule: Text | None = None  # Cron.
    timezone: Text = "UTC"
    exclusive: bool = True  # A `concurrency` of 1 is a lock, held until the step ends.


class Definition(Request):
    """A capability as its worker registers it."""

    name: Name
    kind: Kind = "skill"
    description: Prose = ""
    tags: list[Text] = []
    input_schema: dict[str, Any] = {}
    output_schema: dict[str, Any] = {}
    options: Options = msgspec.field(default_factory=Options)


class Capability(Reply):
    """A target at one version."""

    target: str
    version: str
    kind: Kind
    description: str
    tags: list[str]
    input_schema: dict[str, Any]
    output_schema: dict[str, Any]
    live_workers: int
    paused: bool = False
    unfinished: int | None = None  # Steps at this version, for those who may see all runs.

    @staticmethod
    def chosen(versions: list["Capability"], version: str | None, preferred: str | None = None) -> "Capability":
        """From one target's versions, highest first: `version`, else `preferred`, else the first with a worker."""
        best = max(versions, key=lambda each: (each.version == (version or preferred), each.live_workers > 0))
        if version not in (None, best.version):
            raise NotFound.unknown_version(best.target, version, [each.version for each in versions])
        return best


class Capabilities(Reply):
    items: list[Capability]
    next_cursor: int | None = None


class ListCapabilities(Request):
    """With a lease, it lists what that step's node may call."""

    parent_id: Id | None = None
    lease_token: Id | None = None
    counts: bool = False
    permitted: bool = False  # Even for a key that may see everything, only what it may call.
    exact: bool = False  # `pattern` is one target: say why, if it is unknown or may not be called.
    pattern: Text = "*"
    tags: list[Text] = []
    cursor: Count = 0
    limit: Annotated[int, Meta(ge=1, le=1000)] = 500


class Pause(Request):
    """`target` may hold * for any text."""

    target: Annotated[str, Meta(pattern=r"^[\w.*-]{1,255}$(?!\n)")]


class Pauses(Reply):
    items: list[str]


class MoveSteps(Request):
    """Move one batch of a node's unfinished steps that no worker holds to another version."""

    node: Name
    from_version: Version
    to_version: Version


class Moved(Reply):
    moved: int


class SetWakeUrl(Request):
    """Have a node pinged when it has work and no worker. Without a `url`, stop that."""

    node: Name
    url: Annotated[str, Meta(pattern=r"^https?://[!-~]+$(?!\n)", max_length=2000)] | None = None


class WakeUrl(Reply):
    """The host checks pings against `secret`, which stays the same for as long as the node has a URL."""

    node: str
    url: str | None
    secret: str | None
