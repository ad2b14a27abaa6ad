"""The child process: it runs the jobs that it is sent, and nothing else."""

import contextvars
import fcntl
import os
import signal
import threading
import time
from multiprocessing.connection import Connection

from ..execute import Execution, Executor
from ..message import encode
from ..options import Defaults
from ..outcome import Outcome
from ..runtime import Runtime
from .protocol import Claim, Entry, unpack_claim

_RING_AFTER = 12_000  # bytes; a pipe holds at least 16 KB
_PROGRESS_EVERY = 0.1


def serve(runtime: Runtime, connection: str, defaults: Defaults, descriptors: str) -> None:
    lifeline, *channels = map(int, descriptors.split(","))
    for descriptor in (lifeline, *channels):
        os.set_inheritable(descriptor, False)
    _die_with_supervisor(lifeline)
    for number in (signal.SIGINT, signal.SIGTERM):
        # Stopping is the supervisor's call. Unlike SIG_IGN, this is not passed on to subprocesses.
        signal.signal(number, lambda *_: None)
    first, *others = [
        _Runner(
            Executor(runtime, runtime.driver(connection), defaults), Connection(socket), journal
        )
        for socket, journal in zip(channels[::2], channels[1::2], strict=True)
    ]
    for runner in others:
        threading.Thread(target=contextvars.Context().run, args=[runner.run], daemon=True).start()
    contextvars.Context().run(first.run)


def _die_with_supervisor(lifeline: int) -> None:
    """Have the kernel signal this process group when the supervisor's end of a pipe closes."""
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
    if hasattr(fcntl, "F_SETSIG"):
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    else:
        signal.signal(signal.SIGIO, lambda *_: os.killpg(0, signal.SIGKILL))
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


class _Runner:
    def __init__(
        self, executor: Executor, socket: "Connection[bytes, bytes]", journal: int
    ) -> None:
        self._executor = executor
        self._socket = socket
        self._journal = journal
        self._unread = 0
        self._pid = os.getpid()
        self._lock = threading.RLock()  # Progress is also written from other threads.
        self._unsent_progress: tuple[float, float] | None = None
        self._progress_timer: threading.Timer | None = None
        executor.on_progress = self._report_progress

    def run(self) -> None:
        try:
            self._write(Entry(over=True), ring=True)
            while True:
                last = self._work_through(unpack_claim(self._socket.recv_bytes()))
                self._write(Entry(last, over=True), ring=True)
        except (EOFError, ConnectionError):
            return

    def _work_through(self, claim: Claim) -> Outcome | None:
        executor, outcome = self._executor, None
        executor.memo.clear()
        for job in claim.jobs:
            execution = Execution(executor, job)
            self._write(Entry(outcome, execution.timeout, time.monotonic()))
            if outcome and time.monotonic() > claim.deadline:
                return None
            outcome = execution.run()
            if os.getpid() != self._pid:  # The job forked, and its copy has come back here.
                os._exit(outcome.kind != "done")
            self._unsent_progress = None
            if outcome.kind == "failed" and (outcome.hook or execution.body.parent):
                break  # What follows from the failure comes before the next job.
        return outcome

    def _report_progress(self, progress: tuple[float, float]) -> None:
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
                self._write(Entry(progress=progress), ring=True)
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
