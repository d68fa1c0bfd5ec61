"""`atfg dev`: a server, and workers that restart when their code is saved."""

import asyncio
import contextlib
import importlib.util
import os
import signal
import sys
import tempfile
import time
from collections.abc import Container, Iterable
from pathlib import Path
from typing import Annotated

import typer

from atfgraph.cli.access import sign_in_link
from atfgraph.cli.local_server import server_at
from atfgraph.cli.output import say
from atfgraph.cli.session import with_client
from atfgraph.client import Client
from atfgraph.errors import AccessDenied
from atfgraph.worker.locating import locate
from atfgraph.worker.sources import Sources

_STOP_SECONDS = 4  # A worker needs two to hand its steps back.
_TICK_MS = 200


def dev(
    apps: Annotated[list[str], typer.Argument(metavar="MODULE:APP|FILE...", help="The agents to serve.")],
    watch: Annotated[
        list[Path] | None, typer.Option(exists=True, help="A folder in which any Python file restarts the workers.")
    ] = None,
) -> None:
    """Run the server, unless one is up, and a worker for each app, restarted when a file of its code is saved."""
    files = [Path(source) for app in apps if (source := app.partition(":")[0]).endswith(".py")]
    for file in files:
        if not file.is_file():
            raise typer.BadParameter(f"there is no file {file}.")
    named = {folder.resolve() for folder in watch or ()}
    folders = named | {folder.resolve() for folder in (Path.cwd(), *(locate(file)[0] for file in files))}

    async def run(client: Client) -> None:
        async with server_at(client.endpoint):
            try:
                link = await sign_in_link(client)
            except AccessDenied as refusal:
                if refusal.status == 401:
                    raise
                link = f"{client.url}/runs/"  # A worker's key can serve, though it cannot sign anyone in.
            print(f"Console: {link}", flush=True)
            with tempfile.TemporaryDirectory(prefix="atfg-dev-") as notes:
                workers = [_Worker(app, Path(notes, str(place)), named) for place, app in enumerate(apps)]
                await _serve_until_stopped(workers, folders)

    with_client(run)


class _Worker:
    def __init__(self, app: str, notes: Path, named_folders: set[Path]) -> None:
        self._app, self._notes, self._named_folders = app, notes, named_folders

    def start(self, stopped: asyncio.Event) -> None:
        self._notes.write_bytes(b"")
        self.task = asyncio.create_task(_work(self._app, self._notes, stopped))

    def outdated_by(self, saved: set[str]) -> set[str]:
        """Were a handler's own output to restart its worker, it would run again and write again, for ever."""
        if self.task.done():
            return saved
        sources = Sources(self._notes)
        return {
            file
            for file in saved
            if (sources.is_outdated(file) or self._named_folders.intersection(Path(file).parents))
            and not sources.has_written(file)
        }


async def _serve_until_stopped(workers: list[_Worker], folders: set[Path]) -> None:
    import watchfiles

    stopped = asyncio.Event()
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(signal_number, stopped.set)
    is_source = watchfiles.PythonFilter()
    unwatched_since: float | None = time.time()
    for worker in workers:
        worker.start(stopped)
    try:
        await asyncio.sleep(0)  # Their processes start now, as it takes long to begin watching a huge folder.
        async for changes in watchfiles.awatch(
            *folders,
            watch_filter=is_source,
            stop_event=stopped,
            rust_timeout=_TICK_MS,
            yield_on_timeout=True,
            ignore_permission_denied=True,
        ):
            saved = {path for _, path in changes}
            if unwatched_since:
                saved |= await asyncio.to_thread(_saved_since, unwatched_since, folders, is_source.ignore_dirs)
                unwatched_since = None
            outdated = {worker: files for worker in workers if saved and (files := worker.outdated_by(saved))}
            if outdated:
                say(f"Restarting, as {os.path.relpath(min(map(min, outdated.values())))} has changed.")
                await _stop(outdated)
            _forget_bytecode(saved)
            for worker in outdated:
                worker.start(stopped)
    finally:
        await _stop(workers)


def _saved_since(moment: float, folders: set[Path], ignored: Container[str]) -> set[str]:
    saved, now = set(), time.time()
    for folder, below, names in (each for top in folders for each in os.walk(top)):
        below[:] = [name for name in below if name not in ignored]
        for file in (Path(folder, name) for name in names if name.endswith(".py")):
            with contextlib.suppress(OSError):
                if moment <= file.stat().st_mtime <= now:
                    saved.add(str(file))
    return saved


async def _work(app: str, notes: Path, stopped: asyncio.Event) -> None:
    """Running steps are handed back at once, so that the new code takes them up.

    Waiting ones are parked early, so that what a replay would get wrong shows now.
    """
    options = ["--module", app, "--grace-seconds", "0", "--warm-seconds", "1", "--parent", str(os.getpid())]
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-P", "-m", "atfgraph.worker.sources", notes, *options
    )
    try:
        await process.wait()
        if not stopped.is_set():
            say(f"The worker for {app} has stopped. Save a file to start it again.")
    finally:
        for end in (process.terminate, process.kill):
            with contextlib.suppress(ProcessLookupError, TimeoutError):
                end()
                await asyncio.wait_for(process.wait(), _STOP_SECONDS)


async def _stop(workers: Iterable[_Worker]) -> None:
    tasks = [worker.task for worker in workers]
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


def _forget_bytecode(sources: Iterable[str]) -> None:
    """Python trusts it while the source's size and whole second are unchanged, as after a quick one-letter edit."""
    for source in sources:
        with contextlib.suppress(OSError):
            Path(importlib.util.cache_from_source(source)).unlink()
