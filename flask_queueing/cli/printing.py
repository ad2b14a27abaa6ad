"""Lines, tables and JSON. Whatever text goes in, only that text reaches the terminal."""

import json
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

import click
import msgspec
import wcwidth

from ..support.chunks import chunks
from ..support.text import printable


class Coloured(NamedTuple):
    """A table cell in one of click's colours."""

    value: object
    colour: str | None


def say(text: object = "", colour: str | None = None, *, err: bool = False) -> None:
    line = printable(text)
    click.echo(click.style(line, fg=colour) if colour else line, err=err)


def say_lines(text: str, indent: str = "") -> None:
    for line in text.rstrip().expandtabs().split("\n"):
        say(indent + line)


def moment(when: datetime) -> str:
    return f"{when:%Y-%m-%d %H:%M:%S %Z}"


def print_json(value: object) -> None:
    click.echo(_to_json(value, indent=2))


def print_json_array(items: Iterable[object]) -> None:
    """An item to a line, without holding them all."""
    separator = "["
    for some in chunks(items, 500):
        click.echo(separator + "\n" + ",\n".join(map(_to_json, some)), nl=False)
        separator = ","
    click.echo("[]" if separator == "[" else "\n]")


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A line for each row, never folded or cut, so that ids can be copied and lines grepped.

    Whole numbers go to the right, and None is a dash.
    """
    cells = [[c if isinstance(c, Coloured) else Coloured(c, None) for c in row] for row in rows]
    numeric = [any(isinstance(row[i].value, int) for row in cells) for i in range(len(headers))]
    cells.insert(0, [Coloured(header, None) for header in headers])
    texts = [[_cell_text(cell.value) for cell in row] for row in cells]
    widths = [max(map(wcwidth.wcswidth, column)) for column in zip(*texts, strict=True)]

    def pad(text: str, cell: Coloured, width: int, right: bool) -> str:
        gap = " " * (width - wcwidth.wcswidth(text))
        text = click.style(text, fg=cell.colour) if cell.colour else text
        return gap + text if right else text + gap

    head, *lines = [
        "  ".join(map(pad, *row, widths, numeric)).rstrip()
        for row in zip(texts, cells, strict=True)
    ]
    click.echo("\n".join([click.style(head, bold=True), *lines]))


def _cell_text(value: object) -> str:
    return "-" if value is None else f"{value:,}" if isinstance(value, int) else printable(value)


def _to_json(value: object, indent: int | None = None) -> str:
    # Unlike msgspec, `json` escapes all that is not ASCII, and so the controls above it too.
    return json.dumps(value, indent=indent, default=msgspec.to_builtins)
