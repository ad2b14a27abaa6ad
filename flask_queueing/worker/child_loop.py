"""The child process: it runs the jobs that it is sent, and nothing else."""

import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from contextvars import Context

from ..attempts.attempt import Attempt
from ..attempts.claim_cache import ClaimCache
from ..attempts.group import Group
from ..attempts.grouping import largest_group, take_group
from ..attempts.interrupting import Interrupter, allow_interruptions
from ..attempts.pooling import QuickClasses, prepare_for_jobs
from ..attempts.reservations import Reservations
from ..attempts.setup import Setup
from ..format.outcomes import Done, Ending, Failed
from ..format.stored import StoredJob
from .inheritance import leave_stopping_to_the_supervisor
from .journal import Journal
from .lasting import LastingImports, LastingServices
from .loop_page import LoopPage
from .orders import Orders
from .process_state import ProcessState
from .protocol import LOOP_PAGE, STOP_PIPE, Claim, Entry, read_claim
from .task_loop import TaskLoop
from .teardown import remember_plain_teardowns
from .threads import run_or_exit, start_thread


def serve(setup: Setup, channels: list[tuple[int, int]]) -> None:
    runtime, page = setup.runtime, _take_loop_page()
    is_shared = len(channels) > 1 or page is not None
    setup = setup._replace(shares_process=is_shared, is_stopping=_stop_pipe_reader())
    leave_stopping_to_the_supervisor()
    database = runtime.database
    engines = [database.engine, *database.other_engines] if database else []
    for engine in engines:
        prepare_for_jobs(engine)
    allow_interruptions(engines, runs_tasks=page is not None)
    if discovery := runtime.subscriptions.late_discovery:
        discovery.stop_watching()
    remember_plain_teardowns(runtime.app)
    orders = Orders()  # This changes the environment, so it comes before the state is noted.
    state = ProcessState()
    runtime.services = LastingServices(runtime.registered.factories, state)
    LastingImports(state).install()
    journals = [Journal(*ends) for ends in channels]
    if page:
        tasks = TaskLoop(setup, state, journals[0], page)
        orders.start(tasks.attempts)
        run_or_exit("event loop", tasks.run)
    else:
        _serve_on_threads(setup, state, journals, orders)


def _serve_on_threads(
    setup: Setup, state: ProcessState, journals: list[Journal], orders: Orders
) -> None:
    first, *others = loops = [
        ChildLoop(setup, state, journal, on_main_thread=index == 0)
        for index, journal in enumerate(journals)
    ]
    orders.start(lambda: [attempt for loop in loops for attempt in loop.attempts])
    for loop in others:
        start_thread("lane", loop.run)
    run_or_exit("lane", first.run)


def _take_loop_page() -> LoopPage | None:
    if not (descriptor := int(os.environ.pop(LOOP_PAGE, 0))):
        return None
    page = LoopPage(descriptor)
    os.close(descriptor)
    return page


def _stop_pipe_reader() -> Callable[[], bool]:
    """A function that says whether the supervisor has closed the pipe."""
    pipe = int(os.environ.pop(STOP_PIPE))
    os.set_inheritable(pipe, False)
    os.set_blocking(pipe, False)

    def is_closed() -> bool:
        try:
            return not os.read(pipe, 1)
        except BlockingIOError:
            return False

    return is_closed


class ChildLoop:
    """One thread of a child. It runs each claim that it is sent, and journals what happens."""

    def __init__(
        self, setup: Setup, state: ProcessState, journal: Journal, *, on_main_thread: bool
    ) -> None:
        self._setup, self._state, self._on_main_thread = setup, state, on_main_thread
        self._journal = journal
        self._reservations = Reservations(setup, journal.pass_on)
        self._quick = QuickClasses()
        self.attempts: Sequence[Attempt] = ()  # the one that is running, or those of a bulk group
        # The latest jobs that failed here, with their exceptions, for the calls of `failed()`.
        self._last_failures: dict[str, BaseException | None] = {}

    def run(self) -> None:
        journal, cache = self._journal, ClaimCache()
        with suppress(ConnectionError), journal.socket, journal.socket.makefile("rb") as claims:
            journal.greet()
            while claim := read_claim(claims):
                cache = ClaimCache(earlier_holds=cache.ended_holds)
                last = self._work_through(claim, cache)
                last.over = True
                journal.write(last, ring=True)
                self.attempts = ()
                self._state.catch_up()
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
                return Entry()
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
        if self._setup.shares_process:
            self._state.begin_shared_job()
        else:
            self._state.begin_job(attempt.payload.job)
            if attempt.payload.typed:  # Only a job with models has a use for this.
                attempt.is_expected_to_be_quick = attempt.payload.job in self._quick

    def _end(self, attempt: Attempt, ending: Ending, seconds: float) -> None:
        """Undo what the job has set for the process."""
        if self._journal.is_in_a_forked_copy:  # The job forked, and its copy has come back here.
            os._exit(0 if isinstance(ending.outcome, Done) else 1)
        if self._setup.shares_process:
            self._state.end_shared_job(on_main_thread=self._on_main_thread)
        else:
            self._state.end_job(attempt.payload.job, seconds)
            if attempt.payload.typed:
                self._quick.note(attempt.payload.job, seconds)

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
