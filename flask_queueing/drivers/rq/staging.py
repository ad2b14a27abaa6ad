"""A change that is too large for one script, because Redis does nothing else while one runs.

1. `stage.lua` stores it a chunk at a time, where no worker sees it. If the sender dies, it expires.
2. `apply.lua` commits it in one short step. From then on its records count, and its jobs will run.
3. `unstage.lua` moves it to its place a chunk at a time. If the sender dies, any poll does that.

Redis has one stage, so large changes take turns. Small ones go on meanwhile. One that writes a
record which the staged change has read makes that change start again, unless it is committed.
"""

import logging
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from ...errors import QueueError, StoreUnavailable, StoreUnreachable
from ...support.ids import new_id
from ..lines import PLAIN
from .link import CHUNK, Link
from .refusals import RedisRefused
from .writes import Reply, Row, Writes, size_of

log = logging.getLogger("flask_queueing")

MOST_ROWS = 10_000  # A change with more rows or bytes than these is staged.
MOST_BYTES = 8_000_000
CHUNK_ROWS = CHUNK
CHUNK_BYTES = 500_000
LEASE = 15.0  # seconds for which an uncommitted change outlives its last chunk
PATIENCE = 10.0  # seconds for which a sender asks what became of a commit that got no reply
_ROWS_TO_JOIN_A_LINE = 3  # what a job with a priority or a fair key costs beyond its own row
_PAUSE = 0.05
_UNSTAGE_FOR = 0.1


def is_large(writes: Writes) -> bool:
    rows: list[Row] = [*writes.read_records, *writes.records, *writes.pushes]
    extra = _ROWS_TO_JOIN_A_LINE * sum(job.line != PLAIN for job in writes.pushes)
    return len(rows) + extra > MOST_ROWS or sum(map(size_of, rows)) > MOST_BYTES


def apply(link: Link, writes: Writes) -> Reply:
    """Like `Writes.send`, in short scripts."""
    reply = _StagedChange(link, writes).commit()
    if reply is not Reply.CONFLICT:
        try:
            while unstage(link):
                pass
        except QueueError as error:  # The jobs will run, so the caller must not hear of a failure.
            log.warning("%s A large change is stored, and workers will queue its jobs.", error)
    return reply


def unstage_for_a_while(link: Link) -> bool:
    """A poll's share of that work. False if Redis refuses it, which must not stop the poll."""
    deadline = time.monotonic() + _UNSTAGE_FOR
    try:
        while unstage(link) and time.monotonic() < deadline:
            pass
    except RedisRefused as error:
        log.error("A large change cannot be queued yet. %s", error)
        return False
    return True


def unstage(link: Link) -> bool:
    """Move one chunk of the committed change, if there is one. True if more is left."""
    return bool(link.run("unstage", CHUNK_ROWS, CHUNK_BYTES))


class _StagedChange:
    """One try at storing and committing a large change."""

    def __init__(self, link: Link, writes: Writes) -> None:
        self._link, self._writes, self._id = link, writes, new_id()
        self._has_stage = False

        # Release 0.1.0 does not know of the stage. The commit itself checks the first reads and
        # writes the first records, so an outbox's receipt and a batch's record are safe from it.
        first_records = next(_chunks(writes.records), [])
        self._records = writes.records[len(first_records) :]
        # A job that is stored as claimed has a worker waiting to run it at once.
        self._push_chunks = list(_chunks(job for job in writes.pushes if not job.token))
        self._last_step = writes._replace(
            read_records=next(_chunks(writes.read_records), []),
            records=first_records,
            pushes=[job for job in writes.pushes if job.token],
        )

    def commit(self) -> Reply:
        try:
            reply = self._commit_stored() if self._store() else Reply.CONFLICT
        except BaseException:
            self._give_up()
            raise
        if reply is Reply.CONFLICT:
            self._give_up()
        return reply

    def _store(self) -> bool:
        """False on a conflict."""
        try:
            return (
                self._store_chunk()  # This one only takes the stage.
                and all(
                    self._store_chunk(reads=rows) for rows in _chunks(self._writes.read_records)
                )
                and all(self._store_chunk(records=rows) for rows in _chunks(self._records))
                and all(self._store_chunk(pushes=rows) for rows in self._push_chunks)
            )
        except StoreUnavailable as error:  # Nothing is committed yet, whatever Redis has received.
            raise StoreUnreachable(str(error)) from error

    def _store_chunk(
        self, reads: Sequence[Row] = (), records: Sequence[Row] = (), pushes: Sequence[Row] = ()
    ) -> bool:
        head = (self._id, not self._has_stage, LEASE, self._writes.urgent)
        while (reply := self._link.run("stage", *head, reads, records, pushes)) == b"taken":
            if not unstage(self._link):
                time.sleep(_PAUSE)
        self._has_stage = True
        return bool(reply == b"stored")

    def _commit_stored(self) -> Reply:
        staged = (self._id, len(self._records), len(self._push_chunks))
        try:
            return self._last_step.send(self._link, staged)
        except StoreUnreachable:
            raise
        except StoreUnavailable as error:
            if self._withdraw_patiently(error):
                raise StoreUnreachable(str(error)) from error
            return Reply.APPLIED

    def _withdraw_patiently(self, lost_reply: StoreUnavailable) -> bool:
        """False if the change was committed after all."""
        deadline = time.monotonic() + PATIENCE
        while time.monotonic() < deadline:
            with suppress(StoreUnavailable):
                return bool(self._link.run("withdraw", self._id))
            time.sleep(_PAUSE)
        raise StoreUnavailable(
            f"Redis went away during a commit, so either all of it is stored or none. {lost_reply}"
        ) from lost_reply

    def _give_up(self) -> None:
        """Free the stage for others. If Redis cannot be told, the lease does it."""
        with suppress(QueueError):
            self._link.run("withdraw", self._id)


def _chunks(rows: Iterable[Row]) -> Iterator[list[Any]]:
    chunk: list[Row] = []
    size = 0
    for row in rows:
        size += size_of(row)
        if chunk and (len(chunk) == CHUNK_ROWS or size > CHUNK_BYTES):
            yield chunk
            chunk, size = [], size_of(row)
        chunk.append(row)
    if chunk:
        yield chunk
