"""A `Change` as the arguments of `apply.lua`.

Redis's MessagePack has no bytes, and a nil would end a Lua list. So text is decoded, and a missing
value is False.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from enum import Enum
from typing import Any, Literal, NamedTuple

from ...format.payload import encode
from ...format.stored import NewJob
from ...support.chunks import chunks
from ..base import Change, Move
from ..lines import line_of, owed_turns
from . import layout
from .link import CHUNK, Link

Text = str | Literal[False]


class Reply(Enum):
    """What `apply.lua` replies."""

    CONFLICT = 0
    APPLIED = 1
    NEEDS_FOLLOW_UP = 2  # It is applied, and RQ's own code has to look at a job that it moved.


class Record(NamedTuple):
    """A record as it was read, or as it is to be written."""

    key: str
    data: Text
    ttl: float | Literal[False] = False


class Push(NamedTuple):
    """A new job."""

    id: str
    queue: str
    data: str
    title: str
    timeout: str
    delay: float
    token: str
    line: str


Row = Record | Push
JobRead = tuple[str, Text, Text]  # a job's id, with the status and the token that it had


class Writes(NamedTuple):
    """A change, with the reads that must still be true when it is applied."""

    urgent: bool  # Even a full Redis has to take it, because it is how a worker empties Redis.
    pushes: Sequence[Push]
    read_records: Sequence[Record] = ()
    read_jobs: Sequence[JobRead] = ()
    records: Sequence[Record] = ()
    finished: Sequence[tuple[str, str, list[str]]] = ()  # a queue, a token, and the jobs' ids
    moves: Sequence[tuple[Any, ...]] = ()
    wakes: Sequence[tuple[str, int]] = ()

    @property
    def is_empty(self) -> bool:
        return not (self.pushes or self.records or self.finished or self.moves or self.wakes)

    def send(self, link: Link, staged: tuple[str, int, int] | Literal[False] = False) -> Reply:
        """`staged` names a change to commit too, with its numbers of records and of job chunks."""
        return Reply(link.run("apply", layout.timestamp(), staged, *self))


def for_new_jobs(jobs: Sequence[NewJob]) -> Writes:
    return Writes(False, [_push(job) for job in jobs])


def for_change(change: Change, records: Sequence[Record], jobs: Sequence[JobRead]) -> Writes:
    """`records` and `jobs` are what the change was worked out from."""
    claims, moves = defaultdict(list), []
    for job in change.finished:
        if job.raw_status:  # It may have a stored traceback, which has to go too.
            moves.append(_move(Move(job, None)))
        else:
            claims[job.queue, job.token].append(job.id)
    # Each job that goes to the front passes the one before it.
    owed = {job_id for turns in owed_turns(change.moves).values() for _, job_id in turns}
    moves += [_move(move, move.job.id in owed) for move in reversed(change.moves) if move.front]
    moves += [_move(move) for move in change.moves if not move.front]
    return Writes(
        urgent=bool(claims or moves or not change.pushes),
        pushes=[_push(job) for job in change.pushes.values()],
        read_records=records,
        read_jobs=jobs,
        records=[_record(key, written) for key, written in change.records.items()],
        finished=[(*claim, some) for claim, ids in claims.items() for some in chunks(ids, CHUNK)],
        moves=moves,
        wakes=change.wakes,
    )


def size_of(row: Row) -> int:
    return len(row.data or "")


def text(value: bytes | None) -> Text:
    return False if value is None else value.decode()


def _record(key: str, written: tuple[bytes, float | None] | None) -> Record:
    value, ttl = written or (None, None)
    return Record(key, text(value), False if ttl is None else ttl)


def _push(job: NewJob) -> Push:
    data, timeout = layout.wrap(job.payload), str(math.ceil(job.timeout))
    line = line_of(job.payload)
    return Push(job.id, job.queue, data, job.title, timeout, job.delay, job.token, line)


def _move(move: Move, is_owed_a_turn: bool = False) -> tuple[Any, ...]:
    job, status, failure = move.job, move.status, None
    if move.state == "failed" and status and status.history:
        failure = status.history[-1].failure
    return (
        *(job.id, job.queue, job.token),
        layout.STATUS[move.state] if move.state else False,
        encode(status).decode() if status else False,
        *(move.delay, move.label, move.front),
        layout.pack_traceback(failure.traceback or str(failure)) if failure else False,
        is_owed_a_turn,
    )
