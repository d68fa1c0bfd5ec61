"""`atfg prune`."""

from typing import Annotated

import typer

from atfgraph.cli import filters
from atfgraph.cli.inputs import seconds_in
from atfgraph.cli.output import print_json, say
from atfgraph.cli.session import AsJson, with_client
from atfgraph.client import Client
from atfgraph.wire import operations as ops
from atfgraph.wire.steps import Prune, Pruned

_ADVICE = {
    "unfinished": "Let those runs end, or cancel them with `atfg cancel` and the same filters, and prune again.",
    "unfinished_steps": "`atfg cancel ID` stops what an ended run has left going. Then prune again.",
    "retried": "A run goes with its retries, so prune again with filters that match those too.",
}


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
    """Erase finished runs for good, with their payloads, events and model replies.

    Exits with 1 if any run that matches has to stay.
    """
    chosen = filters.given(status, target, None, session, label, None)
    if older_than is None and not chosen:
        raise typer.BadParameter("Say which runs, with --older-than, --session, --label, --status or --target.")

    async def work(client: Client) -> Pruned:
        request, total = Prune(older_than=older_than, dry_run=dry_run, **chosen), Pruned(0, 0)
        while (batch := await client.request(ops.PRUNE, request)).next_cursor:
            total.add(batch)
            request.cursor = batch.next_cursor
        return total

    total = with_client(work)
    report = {"runs": total.runs, "steps": total.steps, "left": total.left}
    print_json(report) if as_json else print(f"{'Would erase' if dry_run else 'Erased'} {total.in_words()}")
    if total.left and not dry_run:
        for why in sorted(total.left.keys() & _ADVICE.keys()):
            say(_ADVICE[why])
        raise typer.Exit(1)
