"""Bring the database's schema to the one that this code is written for."""

import contextlib
import logging
from collections.abc import Iterable, Iterator

from django.core.management import call_command
from django.db import connection
from django.db.migrations.executor import MigrationExecutor

from atfgraph import __version__
from atfgraph_console.problems import StartupError

Migration = tuple[str, str]  # Its app and its name.

_MIGRATION_LOCK = (1635018343, 2)


def migrate() -> None:
    with migration_lock():
        executor = MigrationExecutor(connection)
        _refuse_another_projects(executor)
        refuse_newer(executor.loader.applied_migrations, executor, "The database")
        if executor.migration_plan(executor.loader.graph.leaf_nodes()):
            call_command("migrate", verbosity=0, skip_checks=True)
            _warn_of_faulty_policies()
    connection.close()


@contextlib.contextmanager
def migration_lock() -> Iterator[None]:
    """Servers may start together."""
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_advisory_lock(%s, %s)", _MIGRATION_LOCK)
        try:
            yield
        finally:
            cursor.execute("SELECT pg_advisory_unlock(%s, %s)", _MIGRATION_LOCK)


def _warn_of_faulty_policies() -> None:
    from policies import review
    from policies.models import AccessPolicy, RatePolicy

    for fault in review.faults([*AccessPolicy.objects.all(), *RatePolicy.objects.all()]).values():
        logging.getLogger("atfgraph.policies").warning("%s", fault)


def _refuse_another_projects(executor: MigrationExecutor) -> None:
    """The two would share their users, groups and sessions. One that we have already written to must still open."""
    from django.contrib.auth.models import User  # Not before Django has been set up.

    applied = executor.loader.applied_migrations
    if ("policies", "0001_initial") in applied:
        return
    foreign = {app for app, _ in applied} - executor.loader.migrated_apps
    if foreign or (("auth", "0001_initial") in applied and User.objects.exists()):
        raise StartupError(
            f"The database belongs to another Django project (it has {', '.join(sorted(foreign)) or 'users'}), whose "
            "accounts would be mixed with atfgraph's; point ATFGRAPH_DATABASE_URL at a database of its own."
        )


def refuse_newer(applied: Iterable[Migration], executor: MigrationExecutor, what: str) -> None:
    """Django passes over migrations that it does not know, and this code would then write rows of an older shape."""
    loader = executor.loader
    known = {*loader.disk_migrations, *(old for each in loader.disk_migrations.values() for old in each.replaces)}
    for app, name in applied:
        if app in loader.migrated_apps and (app, name) not in known:
            raise StartupError(
                f"{what} was written by a newer atfgraph than this one, {__version__} (it has the migration "
                f"{app}.{name}); upgrade atfgraph here, or restore a backup from before the upgrade."
            )
