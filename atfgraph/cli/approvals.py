"""`atfg approvals`."""

from typing import Annotated

import typer

from atfgraph.cli.output import local_time, print_json, print_table
from atfgraph.cli.session import AsJson, step_id_in, with_client
from atfgraph.wording import first_line

app = typer.Typer(help="List pending approvals, and decide them.")

ApprovalId = Annotated[str, typer.Argument(metavar="ID", parser=step_id_in, help="The approval's id.")]
Comment = Annotated[str | None, typer.Option(help="Why, for the handler and the record.")]


@app.callback(invoke_without_command=True)
def default(context: typer.Context, as_json: AsJson = False) -> None:
    if context.invoked_subcommand is None:
        pending(as_json)


@app.command("list")
def pending(as_json: AsJson = False) -> None:
    """List pending approvals, oldest first."""
    found = with_client(lambda client: client.approvals())
    rows = (
        (
            each.id,
            each.target,
            first_line(each.prompt),
            first_line(bytes(each.data_json).decode(), 80),
            local_time(each.deadline_at),
        )
        for each in found
    )
    print_json(found) if as_json else print_table(
        ("ID", "TARGET", "QUESTION", "DATA", "DEADLINE"), rows, "No approvals are pending."
    )


def _decide(approval_id: str, approved: bool, comment: str | None, as_json: bool) -> None:
    approval = with_client(lambda client: client.decide(approval_id, approved, comment))
    print_json(approval) if as_json else print(f"{approval.status.capitalize()}.")


@app.command()
def approve(approval_id: ApprovalId, comment: Comment = None, as_json: AsJson = False) -> None:
    """Approve. The first decision stands."""
    _decide(approval_id, True, comment, as_json)


@app.command()
def refuse(approval_id: ApprovalId, comment: Comment = None, as_json: AsJson = False) -> None:
    """Refuse. The first decision stands."""
    _decide(approval_id, False, comment, as_json)
