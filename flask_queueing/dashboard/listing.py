"""Paging and searching jobs, with a bound on what one request looks at."""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from ..admin.admin import Admin
from ..format.stored import State, StoredJob
from ..jobs.info import BatchInfo, BatchMember, JobInfo
from ..monitoring import recent
from ..support.chunks import chunks
from .query import Query

PAGE = 25
PREVIEW = 8  # rows for each state, when all of them are searched
REACH = 100  # A search looks at so many jobs for each row that it may show.
_AT_ONCE = 500
_BATCHES_SEARCHED = 500

STATES: dict[str, State] = {
    "waiting": "queued",
    "delayed": "delayed",
    "running": "running",
    "failed": "failed",
    "kept": "done",
    "cancelled": "cancelled",
}
TABS = ("waiting", "delayed", "running", "recent", "failed", "kept", "cancelled")

Rows = list[JobInfo] | list[recent.Recent] | list[BatchMember]


class Place(NamedTuple):
    start: int = 0  # where the window begins
    skip: int = 0  # how many of the window's matches are on earlier pages
    after: str = ""  # the id just before the window, if known


@dataclass(frozen=True)
class Listing:
    rows: Rows
    previous: Place | None
    following: Place | None
    searched: int = 0  # how far the search has got, if there are jobs beyond that


class Count(NamedTuple):
    jobs: int | None
    may_be_more: bool = False


class Search:
    """Finds what fits one query. It tests each job once, however many listings ask."""

    def __init__(self, admin: Admin, query: Query) -> None:
        self._admin, self._query = admin, query
        self._verdicts: dict[str, bool] = {}
        self._find_batch = cache(admin.find_batch)

    def page(self, tab: str, place: Place, size: int = PAGE) -> Listing:
        start, skip, _ = place
        if tab == "recent":
            found = self._recent()
            around = neighbours(start, len(found) - start, size)
            return Listing(found[start : start + size], *around)
        if not self._query.reads_jobs:
            ids, seen = self._browse(tab, place, size + 1)
            return Listing(
                self._admin.load(ids[skip : skip + size]), *neighbours(start, seen, size)
            )

        window = size * REACH
        ids, seen = self._browse(tab, place, window)
        matches = self._matches(ids)
        rows = self._admin.load(matches[skip : skip + size])
        beyond = Place(start + seen, 0, "".join(ids[-1:])) if seen == window else None
        return page_in_window(rows, len(matches) - skip, place, size, window, beyond)

    def count(self, tab: str, size: int) -> Count:
        """How many jobs fit, among those that a first page of this size looks at."""
        ids, seen = self._browse(tab, Place(), size * REACH)
        return Count(len(self._matches(ids)), may_be_more=seen == size * REACH)

    def batches(self) -> list[BatchInfo]:
        if batch := self._find_batch(self._query.text):
            return [batch]
        latest = self._admin.batches(_BATCHES_SEARCHED) if self._query.text else []
        return [batch for batch in latest if self._query.fits(batch.id, batch.name)]

    def _recent(self) -> list[recent.Recent]:
        query = self._query
        return [
            entry
            for entry in recent.read(self._admin.driver)
            if query.queue in (None, entry.queue)
            and query.fits(entry.id, entry.title, entry.queue, entry.error)
        ]

    def _browse(self, tab: str, place: Place, limit: int) -> tuple[list[str], int]:
        mark = (place.start - 1, place.after) if place.start and place.after else None
        queue, label = self._query.queue, self._query.label
        browse = self._admin.driver.browse
        return browse(STATES[tab], place.start, limit, queue=queue, label=label, mark=mark)

    def _matches(self, ids: list[str]) -> list[str]:
        untested = [job_id for job_id in ids if job_id not in self._verdicts]
        for some in chunks(untested, _AT_ONCE):
            for stored in self._admin.driver.jobs(some).values():
                self._verdicts[stored.id] = self._fits(stored)
        return [job_id for job_id in ids if self._verdicts.get(job_id)]

    def _fits(self, stored: StoredJob) -> bool:
        query = self._query
        if query.job_class and query.job_class != stored.read_payload().job:
            return False
        if query.fits(stored.id, stored.title):  # This spares decoding the rest.
            return True
        job = JobInfo(self._admin, stored)
        about = [job.title, job.queue, job.arguments, job.error or ""]
        about += [attempt.error for attempt in job.history[:-1] if attempt.error]
        if job.batch_id and (batch := self._find_batch(job.batch_id)):
            about.append(batch.name)
        return query.fits(job.id, *about)


def page_in_window(
    rows: Rows, left: int, place: Place, size: int, window: int, beyond: Place | None
) -> Listing:
    """A page of a search. From it on, the window has `left` matches, and `beyond` is the next."""
    start, skip, after = place
    previous, _ = neighbours(start, 0, window)
    if skip:
        previous = Place(start, max(skip - size, 0), after)
    if left > size:
        return Listing(rows, previous, Place(start, skip + size, after))
    return Listing(rows, previous, beyond, beyond.start if beyond else 0)


def neighbours(start: int, left: int, size: int = PAGE) -> tuple[Place | None, Place | None]:
    """The pages before and after the one at `start`, from where at least `left` rows remain."""
    previous = Place(max(start - size, 0)) if start else None
    return previous, Place(start + size) if left > size else None
