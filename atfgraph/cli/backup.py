"""The commands that copy the server's database to a file, and back."""

from pathlib import Path
from typing import Annotated

import typer

from atfgraph.cli.serving import become


def backup(file: Annotated[Path, typer.Argument(metavar="FILE", help="A new file, such as atfgraph.zip.")]) -> None:
    """Write the whole database to a file. The server may be running or stopped."""
    become("atfgraph_console.backup", "backup", file.absolute())


def restore(file: Annotated[Path, typer.Argument(metavar="FILE", help="From `atfg backup`.")]) -> None:
    """Fill a new data folder, or the empty database at ATFGRAPH_DATABASE_URL, from a backup."""
    become("atfgraph_console.backup", "restore", file.absolute())
