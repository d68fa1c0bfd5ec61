"""The commands that steer a node's work."""

from typing import Annotated

import typer

from atfgraph.cli.output import print_json
from atfgraph.cli.session import AsJson, perform, with_client
from atfgraph.client import Client
from atfgraph.wire import operations as ops
from atfgraph.wire.nodes import MoveSteps, Pause, Pauses, SetWakeUrl

Target = Annotated[str, typer.Argument(help="A target, in which * stands for any text.")]


def _show(pauses: Pauses, as_json: bool) -> None:
    print_json(pauses.items) if as_json else print(f"Paused: {', '.join(pauses.items) or 'nothing'}.")


def pause(target: Target, as_json: AsJson = False) -> None:
    """Hold a target's steps in the queue, with no timeout running. Those that have started carry on."""
    _show(perform(ops.PAUSE, Pause(target)), as_json)


def resume(target: Target, as_json: AsJson = False) -> None:
    """Lift a pause."""
    _show(perform(ops.RESUME, Pause(target)), as_json)


def move(
    node: str,
    old: Annotated[str, typer.Option("--from", metavar="VERSION")],
    new: Annotated[str, typer.Option("--to", metavar="VERSION")],
    as_json: AsJson = False,
) -> None:
    """Move a node's unfinished steps to another version. Those that a worker holds stay where they are."""

    async def work(client: Client) -> int:
        total = 0
        while moved := (await client.request(ops.MOVE_STEPS, MoveSteps(node, old, new))).moved:
            total += moved
        return total

    total = with_client(work)
    print_json({"moved": total}) if as_json else print(f"Moved {total:,} steps to {node} {new}.")


def wake(
    node: str,
    url: Annotated[str | None, typer.Argument(help="Where its ServerlessHost listens.")] = None,
    remove: Annotated[bool, typer.Option("--remove", help="Stop pinging it.")] = False,
    as_json: AsJson = False,
) -> None:
    """Have a serverless node pinged when it has work. Prints the secret for the host's ATFGRAPH_WAKE_SECRET."""
    if remove == bool(url):
        raise typer.BadParameter("Give either a URL or --remove.")
    hook = perform(ops.SET_WAKE_URL, SetWakeUrl(node, url))
    print_json(hook) if as_json else print(hook.secret or f"{node} is no longer pinged.")
