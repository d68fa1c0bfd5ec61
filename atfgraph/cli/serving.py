"""The commands that become a server or a worker."""

import os
import sys
from typing import Annotated, Literal, NoReturn

import typer

from atfgraph.attempt.parking import WARM_SECONDS
from atfgraph.cli.output import complain
from atfgraph.errors import AtfgraphError
from atfgraph.home import DEFAULT_PORT
from atfgraph.worker.worker import GRACE_SECONDS


def server_command(module: str, *arguments: object) -> list[str]:
    """-P keeps the current folder off the path, where a user's `celery.py` or `nodes.py` would be taken for ours."""
    return [sys.executable, "-P", "-m", module, *map(str, arguments)]


def become(module: str, *arguments: object) -> NoReturn:
    os.execv(sys.executable, server_command(module, *arguments))


def server(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = DEFAULT_PORT,
    sweep: Annotated[bool, typer.Option(help="Off where Celery beat and a Celery worker run by themselves.")] = True,
) -> None:
    """Run the database, the API, the Console and the sweep."""
    become("atfgraph_console", "--host", host, "--port", port, "--sweep" if sweep else "--no-sweep")


def manage(context: typer.Context) -> None:
    """Run one of Django's commands, such as createkey or createsuperuser, on the server's database."""
    become("atfgraph_console.manage", *context.args)


def worker(
    modules: Annotated[
        list[str], typer.Option("--module", "-m", metavar="MODULE:APP", help="The agent to serve; may be repeated.")
    ],
    capacity: Annotated[int | None, typer.Option(min=1, help="Handlers that run at once.")] = None,
    max_waiting: Annotated[int | None, typer.Option(min=0, help="Parents that may wait without a permit.")] = None,
    drain: Annotated[bool, typer.Option("--drain", help="Exit once there is no work left.")] = False,
    grace_seconds: Annotated[
        float, typer.Option(min=0, help="How long running steps get after SIGTERM.")
    ] = GRACE_SECONDS,
    warm_seconds: Annotated[
        float, typer.Option(min=0, help="How long a handler that waits stays in memory before it is parked.")
    ] = WARM_SECONDS,
    log_format: Annotated[
        Literal["text", "json"] | None, typer.Option(help="Also the setting ATFGRAPH_LOG_FORMAT.")
    ] = None,
    parent: Annotated[int | None, typer.Option(hidden=True, help="Stop when this process has gone.")] = None,
) -> None:
    """Serve a node. The worker needs no inbound port, and may start before the server."""
    from atfgraph.worker.process import load_agents, run_workers, stop_with_parent

    if parent:
        stop_with_parent(parent)
    try:
        agents = [agent for spec in modules for agent in load_agents(spec)]
    except AtfgraphError as error:
        complain(error)
        raise typer.Exit(1) from None
    run_workers(
        agents,
        until_idle=drain,
        log_format=log_format,
        capacity=capacity,
        max_waiting=max_waiting,
        grace_seconds=grace_seconds,
        warm_seconds=warm_seconds,
    )
