"""Note which Python files a worker loads and writes, so that `atfg dev` can tell a save from a handler's output.

`python -m atfgraph.worker.sources NOTES …` is a worker that keeps such notes.
"""

import contextlib
import json
import os
import runpy
import sys
from pathlib import Path
from typing import Any


class Sources:
    """What a worker has noted so far."""

    def __init__(self, notes: Path) -> None:
        self._loaded: dict[str, int] = {}
        self._written: set[str] = set()
        for line in notes.read_bytes().split(b"\n")[:-1]:
            file, stamp = json.loads(line)
            if stamp is None:
                self._written.add(os.path.realpath(file))
            else:
                self._loaded.setdefault(os.path.realpath(file), stamp)

    def has_written(self, file: str) -> bool:
        return os.path.realpath(file) in self._written

    def is_outdated(self, file: str) -> bool:
        """Whether the worker has loaded this file, and it has changed since."""
        stamp = self._loaded.get(os.path.realpath(file))
        return stamp is not None and stamp != _stamp(file)


def _stamp(file: str) -> int:
    with contextlib.suppress(OSError, ValueError):
        return Path(file).stat().st_ctime_ns
    return 0


def _keep_notes(notes: str) -> None:
    descriptor = os.open(notes, os.O_WRONLY | os.O_APPEND)

    def note(file: object, *, is_loaded: bool) -> None:
        if isinstance(file, str | bytes | os.PathLike) and (name := os.fsdecode(file)).endswith(".py"):
            with contextlib.suppress(OSError):  # It would be raised in the code that is being watched.
                line = json.dumps([str(Path(name).absolute()), _stamp(name) if is_loaded else None])
                os.write(descriptor, f"{line}\n".encode())

    def hear(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "exec":
            note(getattr(arguments[0], "co_filename", None), is_loaded=True)
        elif event == "compile":  # A file with a syntax error gets no further.
            note(arguments[1], is_loaded=True)
        elif event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR):
            note(arguments[0], is_loaded=False)
        elif event == "os.rename":
            note(arguments[1], is_loaded=False)

    sys.addaudithook(hear)


if __name__ == "__main__":
    _keep_notes(sys.argv.pop(1))
    runpy.run_module("atfgraph.worker", run_name="__main__")
