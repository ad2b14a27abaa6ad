"""Commands that set a project up."""

import click

from ..app.runtime import current_runtime
from ..dispatch.outbox_checks import unknown_to_alembic
from ..drivers.sql import schema
from ..drivers.sql.binds import BindDriver, BindState
from ..errors import QueueError
from . import scaffold
from .base import Parsed, commands
from .printing import say

_CLASS = Parsed("name", scaffold.class_name_from)


@commands.command()
def migrate() -> None:
    """Create or upgrade the queue's tables."""
    runtime = current_runtime()
    connections = runtime.connections
    if not (stores := connections.sql_stores()):
        say("This app's queue needs no tables.")
    for tables in stores:
        if created := schema.migrate(tables):
            say(f"Created {', '.join(created)} in {tables.address}.")
        else:
            place = f" in {tables.address}" if len(stores) > 1 else ""
            say(f"The queue's tables{place} are up to date.")
    if connections.databases is not None:
        for bind in connections.databases.binds:
            say(_migrate_bind(bind))
    for risk in [*connections.jobs_left_behind(), *unknown_to_alembic(runtime)]:
        say(f"{risk.problem} {risk.fix}", "yellow")


def _migrate_bind(bind: BindDriver) -> str:
    """A bind that cannot have its table does not fail the command, because the app still works."""
    state = bind.state()
    if state is BindState.READY:
        return f"The bind {bind.name} is up to date."
    if state is BindState.READ_ONLY:
        return f"The bind {bind.name} is read-only, and needs no table."
    if state is BindState.UNREACHABLE:
        return f"Skipped the bind {bind.name}: the queue cannot use {bind.address}."
    try:
        bind.create_table()
    except QueueError as error:
        return f"Skipped the bind {bind.name}. {error}"
    return f"Created queue_records in the bind {bind.name}."


@commands.command()
@click.argument("kind", type=click.Choice(["job", "event", "listener"], case_sensitive=False))
@click.argument("name", type=_CLASS)
@click.option("--event", type=_CLASS, help="The event that a listener hears. [every event]")
@click.option("--queued", is_flag=True, help="Make a listener that runs on a worker.")
def make(kind: str, name: str, event: str | None, queued: bool) -> None:
    """Write a new job, event or listener. It goes where discovery finds it."""
    if kind != "listener" and (event or queued):
        raise QueueError(f"--event and --queued are for listeners. Leave them out for this {kind}.")
    base = "QueuedListener" if queued else kind.title()
    path, appended = scaffold.write(current_runtime(), base, name, event)
    say(f"Added {name} to {path}." if appended else f"Wrote {name} in {path}.")
    if kind == "listener" and not event:
        say("It hears every event until you annotate `event` with one of yours.")
