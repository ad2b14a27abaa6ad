"""Writing to Redis: a `Change` as the arguments of `apply.lua`.

Redis's MessagePack has no bytes, and a nil would end a Lua list. So text is decoded, and a missing
value is False.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable
from datetime import UTC, datetime
from typing import Any

from ...format.payload import encode
from ...format.stored import NewJob, StoredJob
from ...support.chunks import chunks
from ..base import Change, Move
from . import layout, reads
from .link import CHUNK, Link


class RedisTransaction:
    """One try at a transaction. It keeps what it has read, for the script to check."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._records: list[tuple[str, str | bool]] = []
        self._statuses: list[tuple[str, str | bool, str | bool]] = []

    def now(self) -> float:
        return self._link.now()

    def read(self, keys: Collection[str]) -> dict[str, bytes]:
        found = reads.records(self._link, keys)
        self._records += [(key, _text(found.get(key))) for key in keys]
        return found

    def jobs(self, ids: Collection[str]) -> dict[str, StoredJob]:
        hashes = reads.fields(self._link, ids, layout.FIELDS)
        self._statuses += [(i, _text(values[0]), _text(values[1])) for i, values in hashes.items()]
        return layout.read_jobs(hashes)

    def apply(self, change: Change) -> bool:
        """False if something that was read has changed since."""
        records = [
            _record(key, *(record or (None, None))) for key, record in change.records.items()
        ]
        claims, moves = defaultdict(list), []
        for job in change.finished:
            if job.raw_status:  # It may have a stored traceback, which has to go too.
                moves.append(_move(Move(job, None)))
            else:
                claims[job.queue, job.token].append(job.id)
        finished = [(*claim, some) for claim, ids in claims.items() for some in chunks(ids, CHUNK)]
        # Each job that goes to the front passes the one before it.
        moves += [_move(move) for move in reversed(change.moves) if move.front]
        moves += [_move(move) for move in change.moves if not move.front]
        writes = records, finished, moves, change.wakes
        if not (change.pushes or any(writes)):
            return True
        pushes, checks = _pushes(change.pushes.values()), (self._records, self._statuses)
        return bool(self._link.run("apply", _stamp(), pushes, *checks, *writes))


def push(link: Link, jobs: Iterable[NewJob]) -> None:
    link.run("apply", _stamp(), _pushes(jobs), (), (), (), (), (), ())


def _stamp() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")[:-6] + "Z"


def _text(value: bytes | None) -> str | bool:
    return False if value is None else value.decode()


def _record(key: str, value: bytes | None, ttl: float | None) -> tuple[Any, ...]:
    return key, _text(value), False if ttl is None else ttl


def _pushes(jobs: Iterable[NewJob]) -> list[tuple[Any, ...]]:
    return [
        (
            job.id,
            job.queue,
            layout.wrap(job.payload),
            job.title,
            str(math.ceil(job.timeout)),
            job.delay,
            job.token,
        )
        for job in jobs
    ]


def _move(move: Move) -> tuple[Any, ...]:
    job, status, failure = move.job, move.status, None
    if move.state == "failed" and status and status.history:
        failure = status.history[-1].failure
    return (
        *(job.id, job.queue, job.token),
        layout.STATUS[move.state] if move.state else False,
        encode(status).decode() if status else False,
        *(move.delay, move.label, move.front),
        layout.pack_traceback(failure.traceback or str(failure)) if failure else False,
    )
