"""A child process, as its supervisor sees it."""

import fcntl
import os
import secrets
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress

import psutil

from ..format.payload import encode
from .launch import Launch
from .loop_page import LoopPage
from .protocol import DESCRIPTORS, LARGE_PIPE, LOOP_PAGE, MARK, ORDERS, STOP_PIPE, Order
from .threads import start_thread

_EXIT_GRACE = 3  # seconds for the app's own exit handlers
_BIRTH_PRECISION = 1  # seconds by which the system may misstate when a process began


class Child:
    """A process that runs jobs.

    It runs the supervisor's own command line, so it loads the app in just the same way.
    """

    def __init__(
        self, launch: Launch, lanes: int, on_exit: Callable[[], None], *, runs_tasks: bool
    ) -> None:
        self.page: LoopPage | None = None
        self._mark = secrets.token_hex(8)
        self.channels: list[tuple[socket.socket, int]] = []
        with ExitStack() as ours, ExitStack() as theirs:
            lifeline, _ = _pipe(reader=theirs, writer=ours)
            passed = [lifeline]
            for _ in range(lanes):
                near, far = socket.socketpair()
                ours.enter_context(near).setblocking(True)  # The app may have set a timeout.
                passed.append(theirs.enter_context(far).fileno())
                journal, journal_end = _pipe(reader=ours, writer=theirs)
                os.set_blocking(journal, False)
                if lanes == 1 and not runs_tasks:
                    _enlarge(journal)
                passed.append(journal_end)
                self.channels.append((near, journal))
            self._stop_pipe = ours.enter_context(ExitStack())
            stop_pipe, _ = _pipe(reader=theirs, writer=self._stop_pipe)
            orders, self._orders = _pipe(reader=theirs, writer=ours)
            os.set_blocking(self._orders, False)
            named = {STOP_PIPE: stop_pipe, ORDERS: orders}
            if runs_tasks:
                named[LOOP_PAGE] = LoopPage.new_descriptor()
                theirs.callback(os.close, named[LOOP_PAGE])
                self.page = LoopPage(named[LOOP_PAGE])
            at_exit = ours.enter_context(ExitStack())
            # It becomes readable when the child has exited.
            self.exit_signal, _ = _pipe(reader=ours, writer=at_exit)
            self._process = self._spawn(launch, passed, named)
            _tie_to_this_process(lifeline, self._process.pid)
            at_exit, self._descriptors = at_exit.pop_all(), ours.pop_all()
        self.born = time.monotonic()
        self.killed = False  # on purpose, and not because it broke
        self.speaks_another_version = False
        self._is_asked_to_stop = False
        self.busy_since: dict[int, float] = {}  # for each lane with a claim, by `time.time`
        self.interrupted_since: float | None = None  # the start of a job that was cut short
        self.died_shared = False  # Several of its lanes had a claim when it died.
        self.exited = threading.Event()
        start_thread("child watcher", lambda: self._await_exit(at_exit, on_exit))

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

    @property
    def takes_claims(self) -> bool:
        return not (self.killed or self._is_asked_to_stop or self.exited.is_set())

    def memory(self) -> int:
        with suppress(psutil.Error):
            return psutil.Process(self._process.pid).memory_info().rss
        return 0

    def kill(self) -> None:
        """End it now, with every process that it started."""
        if not self.exited.is_set():
            self.killed = True
            self._kill_tree()

    def put_down(self) -> None:
        """End a child that has broken, and wait for that. It counts as a crash."""
        if not self.exited.is_set():
            self._kill_tree()
            self.exited.wait()

    def order(self, order: Order) -> bool:
        """False if the child is too far behind with its orders to take this one."""
        try:
            os.write(self._orders, encode(order) + b"\n")
        except OSError:
            return False
        return True

    def note_interrupted(self, seconds: float) -> None:
        """A job that had run for so long has ended, and may have left programs behind."""
        started = time.time() - seconds
        self.interrupted_since = min(started, self.interrupted_since or started)

    def has_programs(self, since: float) -> bool:
        """Whether any process that its jobs have started since then is still running."""
        with suppress(psutil.Error):
            for process in psutil.Process(self._process.pid).children():
                is_recent = process.create_time() >= since - _BIRTH_PRECISION
                if is_recent and process.status() != psutil.STATUS_ZOMBIE:
                    return True
        return any(process.pid != self._process.pid for process in self._marked(since))

    def ask_jobs_to_stop(self) -> None:
        """A job with durable steps then gives way at its next checkpoint."""
        self._is_asked_to_stop = True
        self._stop_pipe.close()

    def dismiss(self) -> None:
        """Ask an idle child to exit."""
        for channel, _ in self.channels:
            channel.close()

    def bury(self) -> None:
        self.dismiss()
        if not self.exited.wait(_EXIT_GRACE):
            self.put_down()
        self._descriptors.close()

    def _spawn(
        self, launch: Launch, descriptors: list[int], named: dict[str, int]
    ) -> subprocess.Popen[bytes]:
        variables = {
            DESCRIPTORS: ",".join(map(str, descriptors)),
            MARK: self._mark,
            **{name: str(descriptor) for name, descriptor in named.items()},
        }
        return subprocess.Popen(
            launch.command,
            cwd=launch.folder,
            stdin=subprocess.DEVNULL,
            stdout=launch.stdout,
            env={**launch.environment, "PYTHONUNBUFFERED": "1", **variables},
            pass_fds=[*descriptors, *named.values()],
            start_new_session=True,  # out of Ctrl-C's reach, and a group that can be killed whole
        )

    def _await_exit(self, at_exit: ExitStack, on_exit: Callable[[], None]) -> None:
        self._process.wait()
        self._kill_group()
        times = list(self.busy_since.values())
        self.died_shared = len(times) > 1
        if self.interrupted_since:
            times.append(self.interrupted_since)
        if times:
            self._kill_orphans(since=min(times))
        self.exited.set()
        at_exit.close()
        on_exit()

    def _kill_tree(self) -> None:
        descendants = []
        with suppress(psutil.Error):
            descendants = psutil.Process(self._process.pid).children(recursive=True)
        self._kill_group()
        for process in descendants:  # Some may have left the group.
            with suppress(psutil.Error):
                process.kill()

    def _kill_group(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)

    def _kill_orphans(self, since: float) -> None:
        for process in self._marked(since):
            with suppress(psutil.Error):
                process.kill()

    def _marked(self, since: float) -> Iterator[psutil.Process]:
        """The programs of its jobs may have lost their parent, but have inherited its mark."""
        for pid in psutil.pids():
            with suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                is_recent = process.create_time() >= since - _BIRTH_PRECISION
                if is_recent and process.environ().get(MARK) == self._mark:
                    yield process


def _pipe(*, reader: ExitStack, writer: ExitStack) -> tuple[int, int]:
    """Each end is closed with the stack that is given for it."""
    read_end, write_end = os.pipe()
    reader.callback(os.close, read_end)
    writer.callback(os.close, write_end)
    return read_end, write_end


def _enlarge(pipe: int) -> None:
    """Only Linux can do this. The child then need not ring in the middle of a claim."""
    with suppress(AttributeError, OSError):
        fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, LARGE_PIPE)


def _tie_to_this_process(lifeline: int, group: int) -> None:
    """Have the kernel signal a process group when our end of a pipe closes.

    The child does nothing for this, so it holds even if the child hangs while it loads the app.
    """
    with suppress(ProcessLookupError):
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -group)
    if hasattr(fcntl, "F_SETSIG"):  # Other systems than Linux send SIGIO, which the child handles.
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
