"""A child process, as its supervisor sees it."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection

import psutil

from .protocol import ENVIRONMENT

_EXIT_GRACE = 3  # seconds for the app's own exit handlers


class Child:
    """A process that runs jobs.

    It runs the supervisor's own command line, so it loads the app in just the same way.
    """

    def __init__(self, threads: int, on_exit: Callable[[], None]) -> None:
        lifeline, self._lifeline = os.pipe()
        theirs = [lifeline]
        self.channels: list[tuple[Connection[bytes, bytes], int]] = []
        for _ in range(threads):
            near, far = socket.socketpair()
            journal, journal_end = os.pipe()
            os.set_blocking(journal, False)
            self.channels.append((Connection(near.detach()), journal))
            theirs += [far.detach(), journal_end]
        self._process = subprocess.Popen(
            [sys.executable, *sys.orig_argv[1:]],
            stdin=subprocess.DEVNULL,
            env={**os.environ, "PYTHONUNBUFFERED": "1", ENVIRONMENT: ",".join(map(str, theirs))},
            pass_fds=theirs,
            start_new_session=True,  # out of Ctrl-C's reach, and a group that can be killed whole
        )
        for descriptor in theirs:
            os.close(descriptor)
        self.born = time.monotonic()
        self.killed = False
        self.exited = threading.Event()
        self.exit_signal, self._exit_signal_end = os.pipe()  # readable once it has exited
        threading.Thread(target=self._await_exit, args=[on_exit], daemon=True).start()

    @property
    def cause_of_death(self) -> str:
        code = self._process.returncode
        return (
            f"exited with code {code}"
            if code >= 0
            else f"was ended by signal {-code} ({signal.strsignal(-code)})"
        )

    @property
    def was_signalled(self) -> bool:
        return self._process.returncode < 0

    def memory(self) -> int:
        with suppress(psutil.Error):
            return psutil.Process(self._process.pid).memory_info().rss
        return 0

    def kill(self) -> None:
        """End it now, with every process that it started."""
        if self.exited.is_set():
            return
        self.killed = True
        descendants = []
        with suppress(psutil.Error):
            descendants = psutil.Process(self._process.pid).children(recursive=True)
        self._kill_group()
        for process in descendants:  # Some may have left the group.
            with suppress(psutil.Error):
                process.kill()

    def dismiss(self) -> None:
        """Ask an idle child to exit."""
        for connection, _ in self.channels:
            connection.close()

    def bury(self) -> None:
        self.dismiss()
        if not self.exited.wait(_EXIT_GRACE):
            self.kill()
            self.exited.wait()
        for descriptor in (self._lifeline, self.exit_signal, *(pipe for _, pipe in self.channels)):
            os.close(descriptor)

    def _await_exit(self, on_exit: Callable[[], None]) -> None:
        self._process.wait()
        self._kill_group()
        self.exited.set()
        os.close(self._exit_signal_end)
        on_exit()

    def _kill_group(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
