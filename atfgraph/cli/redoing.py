"""Cancel or retry one run, or all that match."""

import asyncio
import sys
from collections.abc import Awaitable, Callable
from typing import Annotated, Any

import typer

from atfgraph.cli import filters
from atfgraph.cli.calling import follow, print_id
from atfgraph.cli.output import print_json, say
from atfgraph.cli.session import AsJson, step_id_in, with_client
from atfgraph.client import Client
from atfgraph.errors import APIError
from atfgraph.handle import Handle
from atfgraph.wire.steps import Run

OptionalId = Annotated[str | None, typer.Argument(metavar="[ID]", parser=step_id_in, help="Or give filters instead.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only count the runs that match.")]

_AT_ONCE = 50


def _one_or_many(step_id: str | None, chosen: dict[str, Any], dry_run: bool) -> None:
    if bool(step_id) == bool(chosen) or (step_id and dry_run):
        raise typer.BadParameter("Give either an ID, or filters such as --status and --target.")


def _for_each(
    verb: str,
    chosen: dict[str, Any],
    fits: Callable[[Run], bool],
    act: Callable[[Handle], Awaitable[Any]],
    dry_run: bool,
    as_json: bool,
) -> None:
    async def work(client: Client) -> dict[str, Any]:
        from rich.console import Console
        from rich.progress import Progress

        # Listed first, so that the runs which this makes are not among them.
        step_ids = [run.id for run in await client.runs(limit=None, **chosen) if fits(run)]
        done: dict[str, str] = {}
        refused: dict[str, str] = {}

        async def one(step_id: str) -> None:
            try:
                done[step_id] = (await act(client.handle(step_id))).id
            except APIError as error:
                refused[step_id] = error.message

        with Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as progress:
            for start in progress.track(range(0, 0 if dry_run else len(step_ids), _AT_ONCE), description=verb):
                await asyncio.gather(*map(one, step_ids[start : start + _AT_ONCE]))
        return {"matched": len(step_ids), "done": done, "refused": refused}

    report = with_client(work)
    print_json(report) if as_json else print(f"{verb} {len(report['done']):,} of {report['matched']:,} matching runs.")
    for step_id, reason in list(report["refused"].items())[:10]:
        say(f"{step_id}: {reason}")
    if report["refused"]:
        raise typer.Exit(1)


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
        return _for_each("Cancelled", chosen, lambda run: not run.is_finished, Handle.cancel, dry_run, as_json)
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
    """Start a new run that reuses what an old one completed. With filters, completed runs are left out unless named."""
    _one_or_many(step_id, chosen := filters.given(status, target, node, session, label, since), dry_run)
    if wait and not step_id:
        raise typer.BadParameter("It follows one run, so give an ID.", param_hint="--wait")

    def again(handle: Handle) -> Awaitable[Handle]:
        return handle.retry(failed_descendants=failed_descendants)

    def fits(run: Run) -> bool:
        return run.is_finished and (run.status != "completed" or status == "completed")

    async def one(client: Client) -> None:
        handle = await again(client.handle(step_id or ""))
        await (follow(handle) if wait else print_id(handle, as_json))

    with_client(one) if step_id else _for_each("Retried", chosen, fits, again, dry_run, as_json)
