"""Let in a user whom the database holds, but whom this server does not know as its own."""

from argparse import ArgumentParser
from typing import Any

from django.contrib.auth.models import User
from django.core.management.base import BaseCommand, CommandError
from django.db import transaction

from policies.accounts import COMMAND_LINE, facts_of
from policies.callers import role_of
from policies.models import Account, AuditEntry


class Command(BaseCommand):
    help = "Let an existing Django user sign in, where the database is shared with another project."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("username")

    @transaction.atomic
    def handle(self, *args: Any, **options: Any) -> str:
        user = User.objects.filter(username=options["username"]).first()
        if user is None:
            raise CommandError(f'There is no user named "{options["username"]}". Make one with createsuperuser.')
        if Account.objects.get_or_create(user=user)[1]:
            AuditEntry.write_facts(COMMAND_LINE, "user.added", facts_of(user))
        role = role_of(user)
        return f"{user} can sign in as {role}." if role else f"{user} is now in the admin's users. Give them a role."
