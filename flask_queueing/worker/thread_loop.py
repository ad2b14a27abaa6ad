"""One thread of a child, which runs the jobs of each claim in turn."""

import os
import time
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from contextvars import Context
from math import inf

from ..attempts.attempt import Attempt
from ..attempts.claim_cache import ClaimCache
from ..attempts.group import Group
from ..attempts.grouping import largest_group, take_group
from ..attempts.interrupting import Interrupter
from ..attempts.pooling import QuickClasses
from ..attempts.reservations import Reservations
from ..attempts.setup import Setup
from ..format.outcomes import Done, Ending, Failed
from ..format.stored import StoredJob
from .journal import Journal
from .process_state import ProcessState
from .protocol import Claim, Entry, read_claim
from .resets import Resets


class ThreadLoop:
    """One thread of a child. It runs each claim that it is sent, and journals what happens."""

    def __init__(
        self, setup: Setup, state: ProcessState, journal: Journal, *, on_main_thread: bool
    ) -> None:
        self._setup, self._journal = setup, journal
        self._resets = Resets(state, is_shared=setup.shares_process, on_main_thread=on_main_thread)
        self._reservations = Reservations(setup, journal.pass_on)
        self._cache = ClaimCache()  # of the latest claim
        self._quick = QuickClasses()
        self.attempts: Sequence[Attempt] = ()  # the one that is running, or those of a bulk group
        # The latest jobs that failed here, with their exceptions, for the calls of `failed()`.
        self._last_failures: dict[str, BaseException | None] = {}

    def run(self) -> None:
        journal = self._journal
        with suppress(ConnectionError), journal.socket, journal.socket.makefile("rb") as claims:
            journal.greet()
            while claim := read_claim(claims):
                self.run_claim(claim)

    def run_claim(self, claim: Claim) -> None:
        earlier = self._cache
        self._cache = cache = ClaimCache(earlier_holds=earlier.ended_holds)
        if claim.was_made_ahead and earlier.cancelled:
            cache.cancelled = earlier.cancelled & {job.id for job in claim.jobs}
        last = self._work_through(claim, cache)
        last.over = True
        self._journal.write(last, ring=True)
        self.attempts = ()
        self._resets.catch_up()
        self._reservations.end_claim(cache)

    def _work_through(self, claim: Claim, cache: ClaimCache) -> Entry:
        """Returns the entry with the last endings, which has not been journalled yet."""
        journal, entry, waiting = self._journal, Entry(), deque(claim.jobs)
        while waiting:
            attempt = Attempt(
                self._setup, waiting.popleft(), cache=cache, on_notice=journal.pass_on
            )
            group = self._group_around(attempt, waiting) if attempt.options.bulk else None
            if group:
                self.attempts, entry.timeout = group.members, group.timeout
                entry.starting_too = [member.job_id for member in group.members[1:]]
            else:
                attempt.interrupter = Interrupter()
                self.attempts, entry.timeout = (attempt,), attempt.timeout
            entry.at = time.monotonic()
            journal.write(entry)
            if entry.ended and time.monotonic() > claim.deadline:
                return Entry()  # With no ending, this says that the job has not started after all.
            entry = self._run_group(group) if group else self._run_alone(attempt, waiting)
            journal.forget_notices()
            if (group or attempt.error is not None) and self._note_failures(entry):
                break  # What follows from a failure comes before the next job.
        return entry

    def _group_around(self, first: Attempt, waiting: deque[StoredJob]) -> Group | None:
        jobs = take_group(self._setup.runtime, first.stored, waiting)
        return Group(self._setup, jobs, first.cache) if len(jobs) > 1 else None

    def _run_alone(self, attempt: Attempt, waiting: deque[StoredJob]) -> Entry:
        job_class, seconds_to_reserve = attempt.payload.job, 0.0
        if hook := attempt.payload.hook:
            attempt.cause = self._last_failures.pop(hook.job_id, None)
        self._begin(attempt)
        if waiting and self._reservations.has_limits.get(job_class):
            others = (job for job in waiting if largest_group(job) == 1)
            seconds_to_reserve = self._reserve(attempt, others)
        ending = Context().run(attempt.run)
        ending.seconds += seconds_to_reserve
        if attempt.has_met_a_limit:
            self._reservations.has_limits[job_class] = True
        self._end(attempt, ending, ending.seconds)
        return Entry(ending)

    def _run_group(self, group: Group) -> Entry:
        first, *others = group.members
        job_class = first.payload.job
        self._begin(first)
        if self._reservations.has_limits.get(job_class, True):
            self._reserve(first, (member.stored for member in others))
        begun = time.perf_counter()
        endings = Context().run(group.run)
        if any(member.has_met_a_limit for member in group.members):
            self._reservations.has_limits[job_class] = True
        self._end(first, endings[0], time.perf_counter() - begun)
        return Entry(endings[0], ended_too=endings[1:])

    def _reserve(self, first: Attempt, others: Iterable[StoredJob]) -> float:
        """Returns how long it took."""
        begun = time.perf_counter()
        self._reservations.make(first, others)
        return time.perf_counter() - begun

    def _begin(self, attempt: Attempt) -> None:
        payload = attempt.payload
        self._resets.begin_job(payload.job)
        if payload.typed and not self._setup.shares_process:  # It matters only if it has models.
            attempt.is_expected_to_be_quick = payload.job in self._quick

    def _end(self, attempt: Attempt, ending: Ending, seconds: float) -> None:
        payload = attempt.payload
        if self._journal.is_in_a_forked_copy:  # The job forked, and its copy has come back here.
            os._exit(0 if isinstance(ending.outcome, Done) else 1)
        self._resets.end_job(payload.job, seconds)
        if payload.typed:
            # If such a job kept its connection, its process would need a second one.
            self._quick.note(payload.job, inf if attempt.has_asked_for_a_connection else seconds)

    def _note_failures(self, entry: Entry) -> bool:
        """True if a job has failed for good, and has a `failed()` or a flow to tell."""
        failed = [
            (attempt, ending.outcome)
            for attempt, ending in zip(self.attempts, [entry.ended, *entry.ended_too], strict=True)
            if ending and isinstance(ending.outcome, Failed)
        ]
        if failed:
            self._last_failures = {attempt.stored.id: attempt.error for attempt, _ in failed}
        return any(outcome.has_hook or attempt.payload.parent for attempt, outcome in failed)
