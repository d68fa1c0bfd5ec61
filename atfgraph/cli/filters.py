"""The options that choose runs."""

from datetime import UTC, datetime
from typing import Annotated, Any

import typer

from atfgraph.cli.inputs import seconds_in
from atfgraph.durations import as_span
from atfgraph.wire.steps import Status

StatusOption = Annotated[Status | None, typer.Option(help="Only those in this state.")]
TargetOption = Annotated[str | None, typer.Option(help="Only those of this target.")]
NodeOption = Annotated[str | None, typer.Option(help="Only runs of this node.")]
SessionOption = Annotated[str | None, typer.Option(help="Only this session's turns.")]
LabelOption = Annotated[list[str] | None, typer.Option(metavar="KEY=VALUE", help="Only runs with this label.")]
SinceOption = Annotated[
    float | None, typer.Option(parser=seconds_in, metavar="DURATION", help="Only runs this recent.")
]


def given(
    status: Status | None,
    target: str | None,
    node: str | None,
    session: str | None,
    label: list[str] | None,
    since: float | None,
) -> dict[str, Any]:
    start = None if since is None else datetime.now(UTC) - as_span(since)
    chosen = {
        "status": status,
        "target": target,
        "node": node,
        "session_id": session,
        "label": label or None,
        "since": start,
    }
    return {name: value for name, value in chosen.items() if value is not None}
