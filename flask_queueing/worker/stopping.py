"""The two ways in which a worker is told to go: by signals, and by `restart` or `--max-time`."""

import faulthandler
import os
import signal
import time
from collections.abc import Callable
from functools import partial

from .inheritance import STOP_SIGNALS
from .pool import Pool
from .threads import start_thread

_EXIT_WITHIN = 8  # seconds after the second signal, in which to hand the jobs back
_FIRST_PAUSE = 2
_PAUSE_GROWTH = 4


class StopSignals:
    """Counts SIGINT and SIGTERM. The second one ends the process, whatever it is stuck in."""

    def __init__(self, on_signal: Callable[[str], None]) -> None:
        self._on_signal = on_signal
        self._handled = self._overheard = 0
        self._has_deadline = False

    @property
    def count(self) -> int:
        return max(self._handled, self._overheard)

    @property
    def are_urgent(self) -> bool:
        return self.count > 1

    def listen(self) -> None:
        """This also undoes what the app has set that would break a supervisor."""
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # or the children's exit codes would be lost
        signal.signal(signal.SIGPIPE, signal.SIG_IGN)  # or writing to a dead child would be fatal
        # A handler has to wait while the main thread is in C code. This pipe is written at once.
        pipe, pipe_end = os.pipe()
        os.set_blocking(pipe_end, False)
        signal.set_wakeup_fd(pipe_end)
        for number in STOP_SIGNALS:
            signal.signal(number, self._handle)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
        start_thread("signal watcher", partial(self._overhear, pipe))

    def _handle(self, number: int, _: object) -> None:
        self._handled += 1
        self._act(number)

    def _overhear(self, pipe: int) -> None:
        while True:
            if (number := os.read(pipe, 1)[0]) in STOP_SIGNALS:
                self._overheard += 1
                self._act(number)

    def _act(self, number: int) -> None:
        if self.are_urgent and not self._has_deadline:
            self._has_deadline = True
            # This timer needs no help from Python, and prints where each thread was stuck.
            faulthandler.dump_traceback_later(_EXIT_WITHIN, exit=True, file=2)
        self._on_signal(signal.Signals(number).name)


class Retirement:
    """A worker that is to be replaced exits as soon as it runs no job.

    It pauses for that. If some jobs outlast the pause, new children serve the queue beside them,
    and the worker pauses again when those jobs have ended. Each pause is longer than the last, so
    that even a steady stream of slow jobs cannot keep it for ever.
    """

    def __init__(self, reason: str, pool: Pool) -> None:
        self.reason, self._pool = reason, pool
        self._begin_pause(_FIRST_PAUSE)

    def is_pausing(self) -> bool:
        if self._awaited.isdisjoint(self._pool.tokens):
            self._begin_pause(self._pause * _PAUSE_GROWTH)
        return time.monotonic() < self._pause_ends

    def _begin_pause(self, seconds: float) -> None:
        self._awaited = self._pool.tokens
        self._pause, self._pause_ends = seconds, time.monotonic() + seconds
