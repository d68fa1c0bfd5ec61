"""The commands that only read."""

from typing import Annotated

import typer

from atfgraph.cli import filters
from atfgraph.cli.filters import StatusOption, TargetOption
from atfgraph.cli.output import harmless, local_time, print_json, print_table, state
from atfgraph.cli.session import AsJson, StepId, with_client
from atfgraph.cli.tree import print_path
from atfgraph.client import Client
from atfgraph.transport.channel import all_items
from atfgraph.wire import operations as ops
from atfgraph.wire.nodes import Capability, ListCapabilities
from atfgraph.wire.steps import Event, StepSummary
from atfgraph.wire.waits import ListApprovals
from atfgraph.wording import duration, first_line, usage_in_words


def _remark(step: StepSummary) -> str:
    return first_line(f"{step.error.code}: {step.error.message}" if step.error else str(step.waiting_on or ""), 80)


def runs(
    status: StatusOption = None,
    target: TargetOption = None,
    node: filters.NodeOption = None,
    session: filters.SessionOption = None,
    label: filters.LabelOption = None,
    since: filters.SinceOption = None,
    limit: Annotated[int, typer.Option(min=1)] = 20,
    as_json: AsJson = False,
) -> None:
    """List runs, newest first."""
    found = with_client(
        lambda client: client.runs(limit=limit, **filters.given(status, target, node, session, label, since))
    )
    if as_json:
        return print_json(found)
    rows = (
        (
            run.id,
            state(run.status),
            run.target,
            run.step_count,
            local_time(run.created_at),
            duration(run.created_at, run.finished_at),
            _remark(run),
        )
        for run in found
    )
    return print_table(
        ("ID", "STATE", "TARGET", "STEPS", "STARTED", "TOOK", ""),
        rows,
        "No runs. Start one with `atfg traverse TARGET`.",
    )


def path(step_id: StepId, status: StatusOption = None, target: TargetOption = None, as_json: AsJson = False) -> None:
    """Show a run as a tree, with each step's state, attempts and duration."""

    async def read(client: Client) -> None:
        handle = client.handle(step_id)
        found = await handle.path(status=status, target=target, waits=not (as_json or status))
        usage = await client.handle(found.root_id).usage()
        if as_json:
            print_json(found.raw | {"usage": usage})
        else:
            asked = ListApprovals(found.root_id, decided=True, limit=200)
            has_approvals = any(step.kind == "approval" for step in found.items)
            print_path(found, await all_items(client.channel(), ops.LIST_APPROVALS, asked) if has_approvals else [])
            if usage.calls:
                print(f"\n{usage_in_words(usage)}")

    with_client(read)


def why(step_id: StepId, as_json: AsJson = False) -> None:
    """Say what an unfinished step is waiting for, down to what is really holding it, and what to do."""
    chain = with_client(lambda client: client.handle(step_id).why())
    if as_json:
        return print_json(chain)
    for depth, step in enumerate(chain):
        reason = step.waiting_on or (step.error.message if step.error else f"It has ended as {step.status}.")
        until = f" Until {local_time(step.waiting_on.until)}." if step.waiting_on and step.waiting_on.until else ""
        print(harmless(f"{'  ' * min(depth, 20)}{step.target} ({step.status}): {reason}{until}"))
    if chain[-1].waiting_on and chain[-1].waiting_on.advice:
        print(harmless(f"\nNext: {chain[-1].waiting_on.advice}"))
    return None


def events(
    step_id: StepId,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep printing until the step ends.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show a step's events. With --follow, JSON comes as one object a line."""

    def show(event: Event) -> None:
        data = first_line(bytes(event.data_json).decode().replace("\n", " "), 500)
        print(harmless(f"{event.sequence:>4}  {local_time(event.at)}  {event.type:<10} {data}"), flush=True)

    async def read(client: Client) -> None:
        handle = client.handle(step_id)
        if follow:
            async for event in handle.events():
                print_json(event, indent=0) if as_json else show(event)
        elif as_json:
            print_json(await handle.event_log())
        else:
            for event in await handle.event_log():
                show(event)

    with_client(read)


def nodes(pattern: Annotated[str, typer.Argument(help="A glob over targets.")] = "*", as_json: AsJson = False) -> None:
    """List what can be called."""
    request = ListCapabilities(pattern=pattern, counts=True)
    found = with_client(lambda client: all_items(client.channel(), ops.LIST_CAPABILITIES, request))
    if as_json:
        return print_json(found)
    rows = (
        (
            each.target,
            each.version,
            each.kind,
            each.live_workers,
            each.unfinished,
            "paused" if each.paused else first_line(each.description, 80),
        )
        for each in found
    )
    return print_table(
        ("TARGET", "VERSION", "KIND", "WORKERS", "UNFINISHED", ""),
        rows,
        "No nodes. Start one with `atfg worker --module MODULE:APP`.",
    )


def describe(target: str, version: Annotated[str | None, typer.Option()] = None, as_json: AsJson = False) -> None:
    """Show a capability with its schemas."""

    async def find(client: Client) -> Capability:
        found = await client.request(ops.LIST_CAPABILITIES, ListCapabilities(pattern=target, exact=True))
        return Capability.chosen(found.items, version)

    capability = with_client(find)
    if as_json:
        return print_json(capability)
    print(
        harmless(
            f"{capability.target} {capability.version}: a {capability.kind} with {capability.live_workers} worker(s)"
        )
    )
    for line in (capability.description, capability.tags and f"Tags: {', '.join(capability.tags)}"):
        if line:
            print(harmless(line))
    for title, schema in (("Input", capability.input_schema), ("Output", capability.output_schema)):
        print(f"\n{title}:", flush=True)
        print_json(schema)
    return None
