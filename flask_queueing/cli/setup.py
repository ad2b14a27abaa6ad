"""Commands that set a project up."""

import click

from ..drivers.sql import schema
from ..runtime import current_runtime
from .base import commands


@commands.command()
def migrate() -> None:
    """Create or upgrade the queue's tables."""
    runtime = current_runtime()
    if runtime.db is None and runtime.settings.connection != "database":
        click.echo("This app's queue needs no tables.")
    elif created := schema.migrate(runtime.sql):
        click.echo(f"Created {', '.join(created)} in {runtime.sql.address}.")
    else:
        click.echo("The queue's tables are up to date.")
