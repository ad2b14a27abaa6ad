"""A transaction on Redis: it reads without locks, and its reads are checked as it is applied."""

from collections.abc import Collection

from ...format.stored import StoredJob
from ..base import Change
from . import follow_ups, layout, reads, staging
from .link import Link
from .writes import JobRead, Record, Reply, Writes, for_change, text


class RedisTransaction:
    """One try at a transaction. It keeps what it has read, for the script to check."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._records: list[Record] = []
        self._jobs: list[JobRead] = []

    def now(self) -> float:
        return self._link.now()

    def read(self, keys: Collection[str]) -> dict[str, bytes]:
        found = reads.records(self._link, keys)
        self._records += [Record(key, text(found.get(key))) for key in keys]
        return found

    def jobs(self, ids: Collection[str]) -> dict[str, StoredJob]:
        hashes = reads.fields(self._link, ids, layout.FIELDS)
        for job_id, (status, token, *_) in hashes.items():
            self._jobs.append((job_id, text(status), text(token)))
        return layout.read_jobs(hashes)

    def apply(self, change: Change) -> bool:
        """False if something that was read has changed since."""
        return apply(self._link, for_change(change, self._records, self._jobs))


def apply(link: Link, writes: Writes) -> bool:
    """False on a conflict."""
    if writes.is_empty:
        return True
    reply = staging.apply(link, writes) if staging.is_large(writes) else writes.send(link)
    if reply is Reply.NEEDS_FOLLOW_UP:
        follow_ups.run(link)
    return reply is not Reply.CONFLICT
