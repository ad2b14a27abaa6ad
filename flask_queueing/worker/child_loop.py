"""The child process: it runs the jobs that it is sent, and nothing else."""

import os
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from functools import partial

from ..attempts.attempt import Attempt, ClaimCache, Setup
from ..attempts.pooling import replace_stale_connections
from ..format.notices import AtStep, Notice, Progress
from ..format.outcomes import Done, Ending, Failed
from ..format.payload import encode
from .inheritance import leave_stopping_to_the_supervisor
from .lasting import LastingImports, LastingServices
from .process_state import ProcessState
from .protocol import RING, STOP_PIPE, Claim, Entry, greeting, read_claim
from .threads import run_or_exit, start_thread

_RING_AFTER = 12_000  # bytes; a pipe holds at least 16 KB
_SHOW_EVERY = 0.1


def serve(setup: Setup, channels: list[tuple[int, int]]) -> None:
    runtime = setup.runtime
    setup = setup._replace(shares_process=len(channels) > 1, is_stopping=_stop_pipe_reader())
    leave_stopping_to_the_supervisor()
    if database := runtime.database:
        for engine in [database.engine, *database.other_engines]:
            replace_stale_connections(engine)
    state = ProcessState()
    runtime.services = LastingServices(runtime.registered.factories, state)
    LastingImports(state).install()
    first, *others = [
        ChildLoop(setup, state, *ends, on_main_thread=index == 0)
        for index, ends in enumerate(channels)
    ]
    for loop in others:
        start_thread("lane", loop.run)
    run_or_exit("lane", first.run)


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
        self, setup: Setup, state: ProcessState, channel: int, journal: int, *, on_main_thread: bool
    ) -> None:
        self._setup, self._state, self._on_main_thread = setup, state, on_main_thread
        # Under gevent, a lane is a greenlet, and this kind of socket lets the others run.
        self._socket = socket.socket(fileno=channel)
        self._socket.setblocking(True)  # The app may have set a default timeout.
        self._journal = journal
        self._unread = 0
        self._pid = os.getpid()
        self._lock = threading.RLock()  # Progress is also written from other threads.
        self._unsent: dict[type, Notice] = {}  # the latest of each kind that is only for show
        self._holds_notices_back = False
        # The latest job that failed here, with its exception, for the call of its `failed()`.
        self._last_failure: dict[str, BaseException | None] = {}

    def run(self) -> None:
        with suppress(ConnectionError), self._socket, self._socket.makefile("rb") as claims:
            self._write_and_ring(greeting())
            while claim := read_claim(claims):
                self._write(Entry(self._work_through(claim), over=True), ring=True)
                self._state.catch_up()

    def _work_through(self, claim: Claim) -> Ending | None:
        """Returns the last ending, which has not been journalled yet."""
        cache, ending = ClaimCache(), None
        for job in claim.jobs:
            attempt = Attempt(self._setup, job, cache=cache, on_notice=self._pass_on)
            if hook := attempt.payload.hook:
                attempt.cause = self._last_failure.pop(hook.job_id, None)
            self._write(Entry(ending, attempt.timeout, time.monotonic()))
            if ending and time.monotonic() > claim.deadline:
                return None
            ending = self._run(attempt)
            outcome = ending.outcome
            self._unsent.clear()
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
        if os.getpid() != self._pid:  # The job forked, and its copy has come back here.
            os._exit(0 if isinstance(ending.outcome, Done) else 1)
        if is_shared:
            self._state.end_shared_job(on_main_thread=self._on_main_thread)
        else:
            self._state.end_job(attempt.payload.job, ending.seconds)
        return ending

    def _pass_on(self, notice: Notice) -> None:
        if os.getpid() != self._pid:
            return  # A forked copy has no channels.
        if isinstance(notice, Progress | AtStep):
            self._show(notice)
        else:
            self._write(Entry(notice=notice))

    def _show(self, notice: Notice) -> None:
        """Of a burst of notices, the first is sent at once and the last soon after."""
        with self._lock:
            self._unsent[type(notice)] = notice
            if not self._holds_notices_back:
                self._send_unsent()

    def _send_unsent(self, after: float = 0) -> None:
        if after:
            time.sleep(after)
        with self._lock:
            notices, self._unsent = self._unsent, {}
            self._holds_notices_back = bool(notices)
            for notice in notices.values():
                self._write(Entry(notice=notice), ring=True)
            if notices:
                start_thread("notice timer", partial(self._send_unsent, _SHOW_EVERY))

    def _write(self, entry: Entry, *, ring: bool = False) -> None:
        line = encode(entry) + b"\n"
        with self._lock:
            if ring or self._unread + len(line) >= _RING_AFTER:
                self._write_and_ring(line)
            else:
                self._unread += os.write(self._journal, line)

    def _write_and_ring(self, line: bytes) -> None:
        """A long line goes in pieces, because the supervisor empties the pipe only when rung."""
        piece = _RING_AFTER // 3
        for start in range(0, len(line), piece):
            os.write(self._journal, line[start : start + piece])
            self._socket.sendall(RING)
        self._unread = 0
