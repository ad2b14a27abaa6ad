"""The `queue` command group, and the options that its commands share. Output is in `printing`."""

import sys
from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any

import click
import sqlalchemy as sa
from flask.cli import AppGroup

from ..admin.admin import Admin
from ..app.runtime import current_runtime
from ..drivers.sql.link import first_line
from ..errors import QueueError
from ..jobs.options import connection_name, queue_name
from ..support.text import printable


class _Group(AppGroup):
    """It is also an entry point of `flask`, so that the app loads inside `invoke`."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except QueueError as error:
            raise click.ClickException(printable(error)) from error
        except (sa.exc.ArgumentError, sa.exc.OperationalError) as error:
            if not _is_about_the_address(error):
                raise
            cause = first_line(error).rstrip(".")
            raise click.ClickException(
                f"The app cannot use its database ({printable(cause)}). "
                "Check that it is running, and check SQLALCHEMY_DATABASE_URI or its equivalent."
            ) from error


def _is_about_the_address(error: sa.exc.SQLAlchemyError) -> bool:
    """A mistake in the app's own models or queries keeps its traceback."""
    if isinstance(error, sa.exc.OperationalError):
        return error.statement is None
    return isinstance(error, sa.exc.NoSuchModuleError) or "URL" in str(error)


commands = _Group("queue", help="Run workers, and look after jobs.")


class _WrongValue(click.ClickException):
    """A usage error without the usage text."""

    exit_code = 2


class Parsed(click.ParamType):  # type: ignore[type-arg]  # generic only in newer click
    """A parameter that is read by the same function as the setting or option of its name."""

    def __init__(self, name: str, parse: Callable[[Any], Any]) -> None:
        self.name, self._parse = name, parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value)
        except ValueError as error:
            hint = param.get_error_hint(ctx) if param and ctx else self.name
            raise _WrongValue(f"{hint} is wrong: {printable(error)}.") from None


def words(values: Iterable[str]) -> list[str]:
    """Values given one by one, or with commas between them."""
    return [word for value in values for word in value.replace(",", " ").split() or [value]]


def flatten(ctx: click.Context, param: click.Parameter, lists: Iterable[list[str]]) -> list[str]:
    return [name for names in lists for name in names]


CONNECTION = Parsed("connection", connection_name)
QUEUES = Parsed("names", lambda text: [queue_name(name) for name in words([text])])

connection_option = click.option(
    "--connection", type=CONNECTION, help="database or redis. [QUEUE_CONNECTION]"
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask first.")


def queue_option(help: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """`--queue a,b`, which the command receives as the list `queues`."""
    return click.option(
        "--queue", "queues", multiple=True, type=QUEUES, callback=flatten, help=help
    )


def pass_admin(command: Callable[..., None]) -> Callable[..., None]:
    """Add `--connection`, and pass that connection's `Admin` as the first argument."""

    @connection_option
    @wraps(command)
    def run(connection: str | None, **given: Any) -> None:
        command(Admin(current_runtime(), connection), **given)

    return run


def confirm(action: str, yes: bool) -> None:
    """Return only if the user agrees to `action`, such as "delete 3 jobs"."""
    if yes:
        return
    if not (sys.stdin and sys.stdin.isatty()):
        raise QueueError(f"This would {action}, and there is no terminal to ask on. Add --yes.")
    click.confirm(printable(f"Really {action}?"), abort=True, err=True)
