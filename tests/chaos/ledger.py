"""What callers were told and what was broken when, which the database is later held to."""

import math
from dataclasses import dataclass


@dataclass(slots=True)
class Promise:
    """One run. `id` is set once the server has acknowledged it."""

    number: int
    session: str | None = None
    id: str | None = None
    was_cancelled: bool = False
    status: str | None = None
    result: dict | None = None
    surprise: str | None = None


@dataclass(slots=True)
class Fault:
    """It has ended once its victim works again. A worker's relay has the worker's name, and no `pid`."""

    kind: str
    victim: str
    pid: int | None
    began_at: float
    ended_at: float = math.inf

    def told_from(self, moment):
        return f"{self.kind} {self.victim} {self.began_at - moment:.1f} to {self.ended_at - moment:.1f} s"
