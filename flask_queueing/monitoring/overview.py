"""The figures per queue and per job class, as the dashboard and `flask queue status` show them."""

from dataclasses import dataclass
from functools import cached_property

from ..admin.admin import Admin
from ..drivers.base import FairKeys
from ..format.stored import State
from ..support.naming import short_name
from ..support.text import plural
from .backlog import Backlog
from .class_names import defined_classes, is_called, long_name, name_of, shared_names
from .counts import CachedCounts
from .history import History
from .series import Series, Span


@dataclass(frozen=True)
class JobRow:
    name: str
    attempts: Series
    oldest: float | None  # seconds for which the first due job has waited


@dataclass(frozen=True)
class Share:
    """The part of a queue's waiting jobs that one fair key holds, or that the others leave."""

    name: str
    jobs: int
    fraction: float
    is_key: bool = True


@dataclass(frozen=True)
class QueueRow(JobRow):
    counts: dict[State, int]
    workers: int
    paused: bool
    unserved: bool
    fair_keys: FairKeys | None

    @property
    def shares(self) -> list[Share]:
        """The largest fair keys, and then the rest of the waiting jobs. Empty without keys."""
        if self.fair_keys is None:
            return []
        largest = self.fair_keys.largest
        # Jobs come and go between the two counts.
        total = max(self.counts.get("queued", 0), sum(largest.values()))
        shares = [Share(key, jobs, jobs / total) for key, jobs in largest.items()]
        if rest := total - sum(largest.values()):
            others = self.fair_keys.count - len(largest)
            name = f"{plural(others, 'other key')}, or none" if others else "no key"
            shares.append(Share(name, rest, rest / total, is_key=False))
        return shares


class Overview:
    """With `queue` or `job`, the figures are those of that queue or job class alone."""

    def __init__(
        self,
        admin: Admin,
        backlog: Backlog,
        counted: CachedCounts,
        span: Span,
        queue: str = "",
        job: str = "",
    ) -> None:
        self._backlog, self._queue, self._job = backlog, queue, job
        self._counts, self._fair_keys = counted.counts or {}, counted.fair_keys
        self._now = admin.driver.now()
        self.history = History(admin.driver, span, self._now, queue, job)

    @cached_property
    def queues(self) -> list[QueueRow]:
        backlog = self._backlog
        names = {*self.history.by_queue}
        if not self._job:
            names |= {*self._counts, *backlog.oldest}
            # Workers and pauses name their queues in any case.
            named = {name.lower() for worker in backlog.workers for name in worker.queues}
            names |= (named | backlog.control.paused) - {"*", *map(str.lower, names)}
        return [
            QueueRow(
                name,
                self.history.by_queue.get(name, Series()),
                backlog.oldest.get(name),
                self._counts.get(name, {}),
                backlog.served_by(name),
                backlog.is_paused(name),
                name in backlog.unserved,
                self._fair_keys.get(name),
            )
            for name in sorted(names)
            if self._queue in ("", name)
        ]

    @cached_property
    def jobs(self) -> list[JobRow]:
        queues = [self._queue] if self._queue else [*self._backlog.oldest]
        ran = self.history.by_class
        chosen = {short_name(self.chosen_class)} if self.chosen_class else set()
        may_be_shared = chosen | shared_names({*ran, *defined_classes()})
        waiting = self._backlog.oldest_by_job(queues, self._now, may_be_shared)
        identified = (job for job in waiting if short_name(job) in may_be_shared)
        shared = chosen | shared_names({*ran, *identified})
        attempts = {name_of(job, shared): series for job, series in ran.items()}
        oldest = {
            name_of(job, shared): seconds
            for job, seconds in waiting.items()
            if not self._job or is_called(job, self._job)
        }
        return [
            JobRow(name, attempts.get(name, Series()), oldest.get(name))
            for name in sorted({*attempts, *oldest})
        ]

    @cached_property
    def chosen_class(self) -> str:
        """The class's full name, if `job` is a long one such as `crm.Sync`."""
        known = {*self.history.by_class, *defined_classes()}
        qualified = (job for job in known if long_name(job) != short_name(job))
        return next((job for job in qualified if long_name(job) == self._job), "")

    @property
    def oldest(self) -> float | None:
        rows = self.jobs if self._job else self.queues
        return max((row.oldest for row in rows if row.oldest is not None), default=None)
