"""Make a key without having one, as an outside database needs for its first."""

from argparse import ArgumentParser
from typing import Any

import msgspec
from django.core.management.base import BaseCommand, CommandError

from atfgraph.errors import APIError
from atfgraph.wire.access import CreateKey
from policies.accounts import COMMAND_LINE
from policies.keys import create_key
from policies.principal import Principal


class Command(BaseCommand):
    help = "Create an API key and print it."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("name")
        parser.add_argument("--role", default="admin")
        parser.add_argument("--node", action="append", default=[], dest="nodes")

    def handle(self, *args: Any, **options: Any) -> str:
        try:
            request = msgspec.convert({name: options[name] for name in ("name", "role", "nodes")}, CreateKey)
            return create_key(Principal(COMMAND_LINE, "admin"), request).key
        except (APIError, msgspec.ValidationError) as error:
            raise CommandError(error) from None
