"""The child process: it runs the jobs that it is sent, and nothing else."""

import contextvars
import fcntl
import os
import signal
import threading
import time
from multiprocessing.connection import Connection

from ..attempts.attempt import Attempt, ClaimCache, Setup
from ..attempts.pooling import replace_stale_connections
from ..format.notices import Notice, Progress
from ..format.outcomes import Done, Ending, Failed
from ..format.payload import encode
from .protocol import Claim, Entry, unpack_claim

_RING_AFTER = 12_000  # bytes; a pipe holds at least 16 KB
_PROGRESS_EVERY = 0.1


def serve(setup: Setup, descriptors: str) -> None:
    lifeline, *channels = map(int, descriptors.split(","))
    for descriptor in (lifeline, *channels):
        os.set_inheritable(descriptor, False)
    _die_with_supervisor(lifeline)
    for number in (signal.SIGINT, signal.SIGTERM):
        # Stopping is the supervisor's call. Unlike SIG_IGN, this is not passed on to subprocesses.
        signal.signal(number, lambda *_: None)
    setup = setup._replace(shares_process=len(channels) > 2)
    if database := setup.runtime.database:
        for engine in [database.engine, *database.other_engines]:
            replace_stale_connections(engine)
    first, *others = [
        ChildLoop(setup, Connection(socket), journal)
        for socket, journal in zip(channels[::2], channels[1::2], strict=True)
    ]
    for loop in others:
        threading.Thread(target=contextvars.Context().run, args=[loop.run], daemon=True).start()
    contextvars.Context().run(first.run)


def _die_with_supervisor(lifeline: int) -> None:
    """Have the kernel signal this process group when the supervisor's end of a pipe closes."""
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
    if hasattr(fcntl, "F_SETSIG"):
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    else:
        signal.signal(signal.SIGIO, lambda *_: os.killpg(0, signal.SIGKILL))
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


class ChildLoop:
    """One thread of a child. It runs each claim that it is sent, and journals what happens."""

    def __init__(self, setup: Setup, socket: "Connection[bytes, bytes]", journal: int) -> None:
        self._setup = setup
        self._socket = socket
        self._journal = journal
        self._unread = 0
        self._pid = os.getpid()
        self._lock = threading.RLock()  # Progress is also written from other threads.
        self._unsent_progress: Progress | None = None
        self._progress_timer: threading.Timer | None = None
        # The latest job that failed here, with its exception, for the call of its `failed()`.
        self._last_failure: dict[str, BaseException | None] = {}

    def run(self) -> None:
        try:
            self._write(Entry(over=True), ring=True)
            while True:
                last = self._work_through(unpack_claim(self._socket.recv_bytes()))
                self._write(Entry(last, over=True), ring=True)
        except (EOFError, ConnectionError):
            return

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
            ending = attempt.run()
            outcome = ending.outcome
            if os.getpid() != self._pid:  # The job forked, and its copy has come back here.
                os._exit(0 if isinstance(outcome, Done) else 1)
            self._unsent_progress = None
            if isinstance(outcome, Failed):
                self._last_failure = {job.id: attempt.error}
                if outcome.has_hook or attempt.payload.parent:
                    break  # What follows from the failure comes before the next job.
        return ending

    def _pass_on(self, notice: Notice) -> None:
        if isinstance(notice, Progress):
            self._report_progress(notice)
        else:
            self._write(Entry(notice=notice))

    def _report_progress(self, progress: Progress) -> None:
        """Of a burst of reports, the first is sent at once and the last soon after."""
        with self._lock:
            self._unsent_progress = progress
            if self._progress_timer is None:
                self._send_progress()

    def _send_progress(self) -> None:
        with self._lock:
            progress, self._unsent_progress = self._unsent_progress, None
            self._progress_timer = None
            if progress:
                self._write(Entry(notice=progress), ring=True)
                self._progress_timer = threading.Timer(_PROGRESS_EVERY, self._send_progress)
                self._progress_timer.start()

    def _write(self, entry: Entry, *, ring: bool = False) -> None:
        line = encode(entry) + b"\n"
        with self._lock:
            if not ring and self._unread + len(line) < _RING_AFTER:
                self._unread += os.write(self._journal, line)
                return
            for start in range(0, len(line), _RING_AFTER // 3):
                os.write(self._journal, line[start : start + _RING_AFTER // 3])
                self._socket.send_bytes(b"")
            self._unread = 0
