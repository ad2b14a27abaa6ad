"""The `queue` command group, and what its commands share."""

from collections.abc import Callable
from typing import Any

import click
from flask.cli import AppGroup

from ..errors import QueueError


class _Group(AppGroup):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except QueueError as error:
            raise click.ClickException(str(error)) from error


commands = _Group("queue", help="Run workers, and look after jobs.")


class Parsed(click.ParamType):  # type: ignore[type-arg]  # generic only in newer click
    """A parameter that is read by the same function as the setting or option of its name."""

    def __init__(self, name: str, parse: Callable[[Any], Any]) -> None:
        self.name, self._parse = name, parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value)
        except ValueError as error:
            self.fail(f"{error}.", param, ctx)
