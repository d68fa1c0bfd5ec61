"""`atfg`. It exits with 0 when done, 1 when something failed or was refused, and 2 on wrong usage."""

from collections.abc import Callable

import typer

from atfgraph.cli import (
    access,
    approvals,
    audit,
    backup,
    calling,
    demo,
    dev,
    looking,
    mcp,
    operating,
    policies,
    prune,
    redoing,
    serving,
)

app = typer.Typer(
    help="Durable calls between agents.", no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
)
_PANELS: dict[str, list[Callable[..., None]]] = {
    "Serve": [serving.server, dev.dev, demo.demo, serving.worker, mcp.mcp],
    "Call": [calling.traverse, calling.signal, redoing.cancel, redoing.retry, redoing.stop],
    "Look": [looking.runs, looking.path, looking.events, looking.why, looking.nodes, looking.describe, access.console],
    "Administer": [
        operating.pause,
        operating.resume,
        operating.move,
        operating.wake,
        prune.prune,
        audit.audit,
        backup.backup,
        backup.restore,
    ],
}
for panel, commands in _PANELS.items():
    for command in commands:
        app.command(rich_help_panel=panel)(command)
app.add_typer(approvals.app, name="approvals", rich_help_panel="Call")
app.add_typer(policies.app, name="policy", rich_help_panel="Administer")
app.add_typer(access.keys, name="key", rich_help_panel="Administer")
app.command(
    rich_help_panel="Administer",
    context_settings={"allow_extra_args": True, "ignore_unknown_options": True, "help_option_names": []},
)(serving.manage)


def main() -> None:
    app(prog_name="atfg")
