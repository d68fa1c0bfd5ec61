"""The commands for keys and sign-in."""

from datetime import UTC, datetime
from typing import Annotated

import typer

from atfgraph.cli.inputs import seconds_in
from atfgraph.cli.output import local_time, print_json, print_table, say
from atfgraph.cli.session import AsJson, perform, with_client
from atfgraph.client import Client
from atfgraph.durations import as_span
from atfgraph.wire import operations as ops
from atfgraph.wire.access import CreateKey, KeyRequest, Role
from atfgraph.wire.fields import Nothing

keys = typer.Typer(help="Create, list and revoke API keys.", no_args_is_help=True)


@keys.command()
def create(
    name: str,
    role: Annotated[Role, typer.Option(help="What the key may do.")],
    node: Annotated[list[str] | None, typer.Option(metavar="LABEL", help="A node that a worker key may serve.")] = None,
    expires: Annotated[float | None, typer.Option(parser=seconds_in, metavar="DURATION", help="Such as 90d.")] = None,
    as_json: AsJson = False,
) -> None:
    """Create a key and print it. It cannot be shown again."""
    expires_at = None if expires is None else datetime.now(UTC) + as_span(expires)
    key = perform(ops.CREATE_KEY, CreateKey(name, role, node or [], expires_at))
    print_json(key) if as_json else print(key.key)


@keys.command("list")
def list_keys(as_json: AsJson = False) -> None:
    """List keys, without their secrets."""
    found = perform(ops.LIST_KEYS, Nothing()).items
    rows = (
        (
            key.name,
            key.role,
            " ".join(key.nodes),
            *map(local_time, (key.created_at, key.last_used_at, key.expires_at, key.revoked_at)),
        )
        for key in found
    )
    print_json(found) if as_json else print_table(
        ("NAME", "ROLE", "NODES", "CREATED", "LAST USED", "EXPIRES", "REVOKED"), rows, "No keys."
    )


@keys.command()
def revoke(name: str, as_json: AsJson = False) -> None:
    """Revoke a key, closing its open links and streams."""
    key = perform(ops.REVOKE_KEY, KeyRequest(name))
    print_json(key) if as_json else say(f"The key {key.name} is revoked.")


async def sign_in_link(client: Client) -> str:
    return client.url + (await client.request(ops.CREATE_SIGN_IN_LINK, Nothing())).path


def console() -> None:
    """Print a link that signs one browser in to the Console."""
    print(with_client(sign_in_link))
