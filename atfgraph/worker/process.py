"""Run workers as the main job of a process."""

import asyncio
import gc
import importlib
import os
import signal
import sys
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import uvloop

from atfgraph import logs
from atfgraph.attempt.forks import stop_on_signals
from atfgraph.errors import AtfgraphError
from atfgraph.node import Node
from atfgraph.trace_export import export_traces
from atfgraph.worker.locating import locate
from atfgraph.worker.worker import Worker, drain


def load_agents(spec: str) -> list[Node]:
    """Import `module:app`, `module` or `file.py`. Without a name, every agent that it defines is taken."""
    source, _, name = spec.partition(":")
    folder = Path.cwd()
    if source.endswith(".py"):
        sys.path += [str(Path(source).absolute().parent), str(folder)]  # What `python FILE` and `python -m` would find.
        folder, source = locate(Path(source))
    sys.path.insert(0, str(folder))
    try:
        module = importlib.import_module(source)
    except ModuleNotFoundError as error:
        if not f"{source}.".startswith(f"{error.name}."):
            raise  # The module is there, and one of its own imports is not.
        raise AtfgraphError(
            f'There is no module "{source}" in {folder} or on the Python path.', code="bad_option"
        ) from None
    agents = {key: value for key, value in vars(module).items() if isinstance(value, Node)}
    if name in agents:
        return [agents[name]]
    if agents and not name:
        return list(dict.fromkeys(agents.values()))
    known = f" It has: {', '.join(agents)}." if agents else ""
    raise AtfgraphError(
        f'The module "{source}" has no Agent{f" named {name}" if name else ""}.{known}', code="bad_option"
    )


def stop_with_parent(parent_id: int) -> None:
    """Drain when that process has gone, even if it was killed and could not tell us."""

    def watch() -> None:
        while os.getppid() == parent_id:
            time.sleep(0.3)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, name="atfgraph-parent", daemon=True).start()


def run_workers(
    agents: Sequence[Node], *, until_idle: bool = False, log_format: str | None = None, **options: Any
) -> None:
    """Serve until SIGTERM or SIGINT has drained the workers. A refusal ends the process with its reason."""
    team = dict.fromkeys(member for agent in agents for member in agent.team())

    async def serve() -> None:
        workers = {agent: Worker(agent, **options) for agent in team}

        def stop() -> None:
            for worker in workers.values():
                worker.stop()

        stop_on_signals(asyncio.get_running_loop(), stop)
        if until_idle:
            below = {member for agent in agents for member in agent.team() if member is not agent}
            await drain([workers[each] for each in team if each not in below], [workers[each] for each in below])
        else:
            await asyncio.gather(*(worker.serve() for worker in workers.values()))

    try:
        logs.set_up(log_format)
        export_traces("+".join(agent.node_id for agent in agents))
        gc.freeze()  # What has been imported is here to stay, so the collector need not walk it while steps wait.
        gc.set_threshold(100_000, 2, 2)  # Parked handlers are old garbage, so full collections must still come.
        uvloop.run(serve())
    except AtfgraphError as error:
        raise SystemExit(str(error)) from None
