"""The Celery app: `celery -A atfgraph_console beat`, and `… worker`."""

import os
from typing import Any

import django
from celery import Celery, beat, signals

from atfgraph_console.database.opening import URL_VARIABLE, wait_for_database
from atfgraph_console.problems import StartupError

app = Celery("atfgraph", include=["runs.tasks"])
app.config_from_object("django.conf:settings", namespace="CELERY")


def _require(*names: str) -> None:
    """Without them it would start, look healthy and sweep nothing."""
    if missing := [name for name in names if not os.environ.get(name)]:
        raise StartupError(f"Celery needs {' and '.join(missing)}, set as for the servers.")


def _check_beat(**_: Any) -> None:
    if not app.conf.task_always_eager:  # As it is inside a server, which needs no broker.
        _require("ATFGRAPH_REDIS_URL")


def _prepare_worker(**_: Any) -> None:
    """It changes steps as a server does, so it is held to the same conditions."""
    from atfgraph_console.database.schema import migrate

    _require(URL_VARIABLE, "ATFGRAPH_REDIS_URL")
    django.setup()
    wait_for_database(None)
    migrate()


signals.beat_init.connect(_check_beat)
signals.celeryd_init.connect(_prepare_worker)


class Scheduler(beat.Scheduler):  # type: ignore[misc]
    def adjust(self, n: float, drift: float = 0) -> float:
        """Celery wakes 10 ms early for each task and spins until it is due, which would hold up the server's thread."""
        return n

    def apply_entry(self, entry: Any, producer: Any = None) -> None:
        """In a server it calls the task itself: Celery's eager mode would take longer than the sweep does."""
        if self.app.conf.task_always_eager:
            self.app.tasks[entry.task]()
        else:
            super().apply_entry(entry, producer)
