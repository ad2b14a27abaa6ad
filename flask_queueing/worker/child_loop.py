"""The child process: it runs the jobs that it is sent, and nothing else."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context

from ..attempts.attempt import Attempt, ClaimCache, Setup
from ..attempts.interrupting import Interrupter, allow_interruptions
from ..attempts.pooling import prepare_for_jobs
from ..format.outcomes import Done, Ending, Failed
from .inheritance import leave_stopping_to_the_supervisor
from .journal import Journal
from .lasting import LastingImports, LastingServices
from .loop_page import LoopPage
from .orders import Orders
from .process_state import ProcessState
from .protocol import LOOP_PAGE, STOP_PIPE, Claim, Entry, read_claim
from .task_loop import TaskLoop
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
    orders.start(lambda: filter(None, [loop.attempt for loop in loops]))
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
        self.attempt: Attempt | None = None  # the one that is running
        # The latest job that failed here, with its exception, for the call of its `failed()`.
        self._last_failure: dict[str, BaseException | None] = {}

    def run(self) -> None:
        journal = self._journal
        with suppress(ConnectionError), journal.socket, journal.socket.makefile("rb") as claims:
            journal.greet()
            while claim := read_claim(claims):
                journal.write(Entry(self._work_through(claim), over=True), ring=True)
                self.attempt = None
                self._state.catch_up()

    def _work_through(self, claim: Claim) -> Ending | None:
        """Returns the last ending, which has not been journalled yet."""
        cache, journal, ending = ClaimCache(), self._journal, None
        for job in claim.jobs:
            attempt = Attempt(self._setup, job, cache=cache, on_notice=journal.pass_on)
            attempt.interrupter, self.attempt = Interrupter(), attempt
            if hook := attempt.payload.hook:
                attempt.cause = self._last_failure.pop(hook.job_id, None)
            journal.write(Entry(ending, attempt.timeout, time.monotonic()))
            if ending and time.monotonic() > claim.deadline:
                return None
            ending = self._run(attempt)
            outcome = ending.outcome
            journal.forget_notices()
            if isinstance(outcome, Failed):
                self._last_failure = {job.id: attempt.error}
                if outcome.has_hook or attempt.payload.parent:
                    break  # What follows from the failure comes before the next job.
        return ending

    def _run(self, attempt: Attempt) -> Ending:
        """Run it with context variables of its own, and undo what it has set for the process."""
        if is_shared := self._setup.shares_process:
            self._state.begin_shared_job()
        else:
            self._state.begin_job(attempt.payload.job)
        ending = Context().run(attempt.run)
        if self._journal.is_in_a_forked_copy:  # The job forked, and its copy has come back here.
            os._exit(0 if isinstance(ending.outcome, Done) else 1)
        if is_shared:
            self._state.end_shared_job(on_main_thread=self._on_main_thread)
        else:
            self._state.end_job(attempt.payload.job, ending.seconds)
        return ending
