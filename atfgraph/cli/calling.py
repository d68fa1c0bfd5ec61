"""The commands that start runs and signal them."""

import asyncio
import json
from typing import Annotated

import typer

from atfgraph.cli.inputs import read_object, read_value, seconds_in
from atfgraph.cli.output import print_json, say
from atfgraph.cli.session import AsJson, StepId, with_client
from atfgraph.client import Client
from atfgraph.handle import Handle, result_of
from atfgraph.wire.steps import Event
from atfgraph.wording import first_line


def traverse(
    target: Annotated[str, typer.Argument(help="What to call, as node.capability.")],
    given: Annotated[str, typer.Option("--in", "--input", metavar="JSON|@FILE|-", help="The input.")] = "{}",
    session: Annotated[str | None, typer.Option(help="Run after this session's earlier turns.")] = None,
    version: Annotated[str | None, typer.Option(help="The node's version.")] = None,
    key: Annotated[str | None, typer.Option("--idempotency-key", help="The same key gives the same run.")] = None,
    label: Annotated[list[str] | None, typer.Option(metavar="KEY=VALUE", help="A label to find the run by.")] = None,
    delay: Annotated[float | None, typer.Option(parser=seconds_in, metavar="DURATION", help="Start later.")] = None,
    priority: Annotated[int, typer.Option(help="Higher runs first.")] = 0,
    detach: Annotated[bool, typer.Option("--detach", help="Print the run's id and leave it running.")] = False,
    as_json: AsJson = False,
) -> None:
    """Start a run. Its result goes to stdout as JSON, and its progress to stderr."""
    input = read_object(given, "--in")
    labels = {name: value for name, _, value in (each.partition("=") for each in label or ())}

    async def run(client: Client) -> None:
        handle = await client.submit(
            target,
            input,
            session_id=session,
            version=version,
            idempotency_key=key,
            labels=labels,
            delay=delay,
            priority=priority,
        )
        await (print_id(handle, as_json) if detach else follow(handle))

    with_client(run)


def signal(
    step_id: StepId,
    name: str,
    data: Annotated[str, typer.Option(metavar="JSON|@FILE|-", help="What `wait_for` returns.")] = "null",
) -> None:
    """Send a signal to a run. It is kept until the run waits for it."""
    value = read_value(data, "--data")
    with_client(lambda client: client.handle(step_id).signal(name, value))


async def print_id(handle: Handle, as_json: bool) -> None:
    print_json({"id": handle.id}) if as_json else print(handle.id)


async def follow(handle: Handle) -> None:
    async def explain_delay() -> None:
        said = None
        while True:
            await asyncio.sleep(2)
            reason = (await handle.why())[-1].waiting_on
            if reason and reason.reason != "running" and reason.message != said:
                say(f"{(said := reason.message)}  {reason.advice or ''}".strip())

    say(f"Run {handle.id}")
    explaining = asyncio.create_task(explain_delay())
    try:
        async for event in handle.events():
            if line := _progress_line(event):
                say(line)
    except asyncio.CancelledError:
        say(f"The run carries on. To stop it: atfg cancel {handle.id}")
        raise
    finally:
        explaining.cancel()
    step = await handle.get()
    result_of(step)
    print_json(step.result_json)


def _progress_line(event: Event) -> str | None:
    if event.type == "progress":
        return f"progress {first_line(json.dumps(event.data['data'], ensure_ascii=False), 500)}"
    if event.type == "requeued":
        error = event.data["error"]
        return f"attempt {event.attempt} ended with {error['code']}: {first_line(error['message'])}"
    return None
