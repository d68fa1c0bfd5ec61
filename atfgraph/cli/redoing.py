"""Cancel or retry one run, or all that match."""

import asyncio
import sys
from typing import Annotated, Any

import typer

from atfgraph.cli import filters
from atfgraph.cli.calling import follow, print_id
from atfgraph.cli.output import harmless, print_json, say
from atfgraph.cli.session import AsJson, perform, step_id_in, with_client
from atfgraph.client import Client
from atfgraph.transport.channel import all_items
from atfgraph.wire import operations as ops
from atfgraph.wire.bulk import BulkAction, BulkRequest, BulkRun, CountBulk, ListBulkRuns
from atfgraph.wire.steps import RunFilter

OptionalId = Annotated[str | None, typer.Argument(metavar="[ID]", parser=step_id_in, help="Or give filters instead.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only count the runs that it would act on.")]

_POLL_SECONDS = 0.2
_REFUSALS_SHOWN = 10


def _one_or_many(step_id: str | None, chosen: dict[str, Any], dry_run: bool) -> None:
    if bool(step_id) == bool(chosen) or (step_id and dry_run):
        raise typer.BadParameter("Give either an ID, or filters such as --status and --target.")


async def _see_through(client: Client, bulk: BulkAction) -> BulkAction:
    from rich.console import Console
    from rich.progress import Progress

    asked, holdup = BulkRequest(bulk.id), None
    bulk = await client.request(ops.START_BULK, asked)
    try:
        with Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as progress:
            bar = progress.add_task(bulk.action.capitalize(), total=bulk.total)
            while not (bulk := await client.request(ops.GET_BULK, asked)).has_ended:
                progress.update(bar, completed=bulk.dealt_with)
                if bulk.holdup and bulk.holdup != holdup:
                    say(holdup := bulk.holdup)
                await asyncio.sleep(_POLL_SECONDS)
    except asyncio.CancelledError:
        say(f"The server carries on. To stop it: atfg stop {bulk.id}")
        raise
    return bulk


def _in_bulk(request: CountBulk, dry_run: bool, as_json: bool) -> None:
    async def work(client: Client) -> tuple[BulkAction, list[BulkRun]]:
        bulk = await client.request(ops.COUNT_BULK, request)
        if dry_run:
            return await client.request(ops.STOP_BULK, BulkRequest(bulk.id)), []
        bulk = await _see_through(client, bulk)
        is_wanted = as_json or bulk.refused
        return bulk, await all_items(client.channel(), ops.LIST_BULK_RUNS, ListBulkRuns(bulk.id)) if is_wanted else []

    bulk, runs = with_client(work)
    skipped, refused = (
        {run.run_id: run.reason for run in runs if run.outcome == each} for each in ("skipped", "refused")
    )
    if as_json:
        done = {run.run_id: run.retry_id or run.run_id for run in runs if run.outcome == "done"}
        counts = {"matched": bulk.total, "already_retried": bulk.already_retried}
        print_json(counts | {"done": done, "skipped": skipped, "refused": refused})
    else:
        left_out = f" That leaves out {bulk.already_retried:,} retried already." if bulk.already_retried else ""
        outcome = f"Would {bulk.action} {bulk.total:,} of {bulk.scope}." if dry_run else bulk.progress
        print(harmless(outcome + left_out))
    for run_id, reason in list(refused.items())[:_REFUSALS_SHOWN]:
        say(f"{run_id}: {reason}")
    if not dry_run and (refused or bulk.state == "stopped"):
        raise typer.Exit(1)


def stop(
    bulk_id: Annotated[str, typer.Argument(metavar="ID", parser=step_id_in, help="As the command that began it said.")],
    as_json: AsJson = False,
) -> None:
    """Stop a cancel or a retry of many runs, and leave the rest of them as they are."""
    bulk = perform(ops.STOP_BULK, BulkRequest(bulk_id))
    print_json(bulk) if as_json else print(harmless(bulk.progress))


def cancel(
    step_id: OptionalId = None,
    status: filters.StatusOption = None,
    target: filters.TargetOption = None,
    node: filters.NodeOption = None,
    session: filters.SessionOption = None,
    label: filters.LabelOption = None,
    since: filters.SinceOption = None,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Cancel a step and all below it, or every unfinished run that matches."""
    _one_or_many(step_id, chosen := filters.given(status, target, node, session, label, since), dry_run)
    if step_id is None:
        return _in_bulk(CountBulk("cancel", RunFilter(**chosen)), dry_run, as_json)
    step = with_client(lambda client: client.handle(step_id).cancel())
    ending = "is cancelled" if step.status == "cancelled" else f"had already ended as {step.status}"
    return print_json(step) if as_json else print(f"{step.target} {ending}.")


def retry(
    step_id: OptionalId = None,
    failed_descendants: Annotated[
        bool, typer.Option("--failed-descendants", help="Also redo failures that were put up with.")
    ] = False,
    wait: Annotated[bool, typer.Option("--wait", help="Print the new run's result, not its id.")] = False,
    status: filters.StatusOption = None,
    target: filters.TargetOption = None,
    node: filters.NodeOption = None,
    session: filters.SessionOption = None,
    label: filters.LabelOption = None,
    since: filters.SinceOption = None,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Start a new run that reuses what an old one completed.

    Filters leave out runs that have been retried already. They leave out completed runs too, except that
    --status completed redoes the failures that those put up with.
    """
    _one_or_many(step_id, chosen := filters.given(status, target, node, session, label, since), dry_run)
    if wait and not step_id:
        raise typer.BadParameter("It follows one run, so give an ID.", param_hint="--wait")
    if step_id is None:
        return _in_bulk(CountBulk("retry", RunFilter(**chosen), None, failed_descendants), dry_run, as_json)

    async def one(client: Client) -> None:
        handle = await client.handle(step_id).retry(failed_descendants=failed_descendants)
        await (follow(handle) if wait else print_id(handle, as_json))

    return with_client(one)
