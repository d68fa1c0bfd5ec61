"""`atfg prune`."""

from typing import Annotated

import typer

from atfgraph.cli import filters
from atfgraph.cli.inputs import seconds_in
from atfgraph.cli.output import print_json
from atfgraph.cli.session import AsJson, with_client
from atfgraph.client import Client
from atfgraph.wire import operations as ops
from atfgraph.wire.steps import Prune


def prune(
    older_than: Annotated[
        float | None, typer.Option(parser=seconds_in, metavar="DURATION", help="Since the run ended.")
    ] = None,
    session: filters.SessionOption = None,
    label: filters.LabelOption = None,
    status: filters.StatusOption = None,
    target: filters.TargetOption = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count.")] = False,
    as_json: AsJson = False,
) -> None:
    """Erase finished runs for good, with their payloads, events and model replies."""
    chosen = filters.given(status, target, None, session, label, None)
    if older_than is None and not chosen:
        raise typer.BadParameter("Say which runs, with --older-than, --session, --label, --status or --target.")

    async def work(client: Client) -> dict[str, int]:
        request, total = Prune(older_than=older_than, dry_run=dry_run, **chosen), {"runs": 0, "steps": 0}
        while (batch := await client.request(ops.PRUNE, request)).next_cursor:
            total["runs"] += batch.runs
            total["steps"] += batch.steps
            request.cursor = batch.next_cursor
        return total

    total = with_client(work)
    verb = "Would erase" if dry_run else "Erased"
    print_json(total) if as_json else print(f"{verb} {total['runs']:,} runs with {total['steps']:,} steps.")
