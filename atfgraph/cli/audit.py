"""`atfg audit`."""

from typing import Annotated

import typer

from atfgraph.cli.output import local_time, print_json, print_table
from atfgraph.cli.session import AsJson, with_client
from atfgraph.transport.channel import all_items
from atfgraph.wire import operations as ops
from atfgraph.wire.policies import ListAudit


def audit(limit: Annotated[int, typer.Option(min=1)] = 50, as_json: AsJson = False) -> None:
    """Show refusals, erasures, and changes to keys, policies and users, newest first."""
    found = with_client(
        lambda client: all_items(client.channel(), ops.LIST_AUDIT, ListAudit(limit=min(limit, 1000)), limit)
    )
    rows = ((local_time(each.at), each.actor, each.action, each.subject, each.count, each.detail) for each in found)
    print_json(found) if as_json else print_table(
        ("WHEN", "WHO", "WHAT", "OF", "TIMES", ""), rows, "The audit log is empty."
    )
