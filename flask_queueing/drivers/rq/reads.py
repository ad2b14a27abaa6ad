"""Reading records, and the fields of jobs, from Redis."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

from ...support.chunks import chunks
from . import staging
from .link import CHUNK, Link


def records(link: Link, keys: Collection[str]) -> dict[str, bytes]:
    found: dict[str, bytes] = {}
    for some in chunks(keys, 5 * CHUNK):
        found.update(pairs(link.run("read", some)))
    return found


def fields(link: Link, ids: Iterable[str], names: Sequence[str]) -> dict[str, list[Any]]:
    """The values of these fields, for each of these jobs."""
    found: dict[str, list[Any]] = {}
    for some in chunks(ids, 5 * CHUNK):
        # A job that is not found counts as done, so no committed job may be left on the stage.
        while (values := link.run("jobs", some, names)) is None:
            staging.unstage(link)
        found.update(zip(some, values, strict=True))
    return found


def pairs(reply: list[bytes]) -> dict[str, bytes]:
    """A script gives a mapping as a flat list: a name, its value, the next name, and so on."""
    return dict(zip(map(bytes.decode, reply[::2]), reply[1::2], strict=True))
