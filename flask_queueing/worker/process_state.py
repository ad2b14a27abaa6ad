"""Undoing what a job has set for its whole process, so that the next job does not meet it.

What the app sets up is kept: while it loads, in a module that a job is the first to import, and in
a service that a job is the first to ask for. None of those would run a second time.
"""

import importlib
import os
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from operator import attrgetter, call
from typing import Any, NamedTuple

# The C module under `signal`. The public one makes an enum of each answer, at many times the cost.
_signal = importlib.import_module("_signal")

_NAMES = ("ALRM", "CHLD", "HUP", "INT", "PIPE", "PROF", "QUIT", "TERM", "URG", "USR1", "USR2")
_SIGNALS = [getattr(_signal, f"SIG{name}") for name in _NAMES]
_TIMERS = (_signal.ITIMER_REAL, _signal.ITIMER_VIRTUAL, _signal.ITIMER_PROF)
_STREAMS = ("stdin", "stdout", "stderr")


class Setting(NamedTuple):
    """One thing that a job can change for the whole process."""

    read: Callable[[], Any]
    write: Callable[[Any], object]
    # Only a job on the main thread can make use of it, so it is reset even while others run.
    is_for_main_thread: bool = False


def _read_timer(which: int) -> tuple[bool, float]:
    """Whether it is set, and its interval. The time that it has left would differ at each look."""
    left, interval = _signal.getitimer(which)
    return left > 0, interval


def _reset_timer(which: int, saved: tuple[bool, float]) -> None:
    """Only a repeating timer of the app's own, such as a profiler's, is set again."""
    _, interval = saved
    _signal.setitimer(which, interval, interval)


def _set_handler(number: int, handler: object) -> None:
    # Only the main thread may do this, and a handler that C code has set reads as None.
    with suppress(ValueError, TypeError):
        _signal.signal(number, handler)


def _read_folder() -> str | None:
    try:
        return os.getcwd()  # noqa: PTH109  # A `Path` would cost more than all the rest.
    except FileNotFoundError:
        return None


def _set_folder(folder: str | None) -> None:
    with suppress(OSError):  # An old release's folder may have been deleted.
        os.chdir(folder or ".")


def _set_streams(streams: tuple[object, ...]) -> None:
    for name, stream in zip(_STREAMS, streams, strict=True):
        setattr(sys, name, stream)


# Timers come first, so that none fires after its handler has gone.
_SETTINGS = [
    *(Setting(partial(_read_timer, t), partial(_reset_timer, t), True) for t in _TIMERS),
    *(Setting(partial(_signal.getsignal, n), partial(_set_handler, n), True) for n in _SIGNALS),
    Setting(_read_folder, _set_folder),
    Setting(socket.getdefaulttimeout, socket.setdefaulttimeout),
    Setting(partial(attrgetter(*_STREAMS), sys), _set_streams),
]
_READERS = [setting.read for setting in _SETTINGS]
# The dictionary behind `os.environ`. Going through the mapping would decode every variable.
_raw_environment: dict[bytes, bytes] = vars(os.environ)["_data"]


def _read_settings() -> list[Any]:
    return list(map(call, _READERS))


def _read_umask() -> int:
    umask = os.umask(0o077)  # It can only be read by setting it.
    os.umask(umask)
    return umask


def _differences(old: dict[bytes, bytes], new: dict[bytes, bytes]) -> set[bytes]:
    return {name for name, _ in old.items() ^ new.items()}


class ProcessState:
    """The state in which each job of a child is to start.

    Jobs on threads share one process, so for them most is reset only when none is running.
    """

    def __init__(self) -> None:
        self._settings = _read_settings()
        self._environment = dict(_raw_environment)
        self._umask = _read_umask()
        self._mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, ())
        self._running = 0
        self._lock = threading.Lock()  # No job may start in the middle of a reset.

    def begin_shared_job(self) -> None:
        with self._lock:
            self._running += 1

    def end_shared_job(self, *, on_main_thread: bool) -> bool:
        """True if something was found that a job had left behind."""
        with self._lock:
            self._running -= 1
            if not self._running:
                return self.reset()
            was_changed = on_main_thread and self._restore_settings(main_thread_only=True)
            mask = _signal.pthread_sigmask(_signal.SIG_SETMASK, self._mask)  # the thread's own
            return was_changed or mask != self._mask

    @contextmanager
    def keeping_changes(self) -> Iterator[None]:
        """What this block changes becomes part of the state in which each job starts."""
        settings, earlier = _read_settings(), dict(_raw_environment)
        yield
        for index, (old, new) in enumerate(zip(settings, _read_settings(), strict=True)):
            if old != new:
                self._settings[index] = new
        if (later := dict(_raw_environment)) != earlier:
            changed = _differences(earlier, later)
            kept = {name: value for name, value in self._environment.items() if name not in changed}
            self._environment = kept | {name: later[name] for name in changed & later.keys()}

    def reset(self) -> bool:
        """True if a job had left something behind."""
        if settings_differ := _read_settings() != self._settings:
            self._restore_settings(main_thread_only=False)
        if environment_differs := _raw_environment != self._environment:
            for name in _differences(_raw_environment, self._environment):
                if name in self._environment:
                    os.environb[name] = self._environment[name]
                else:
                    del os.environb[name]
        umask = os.umask(self._umask)
        mask = _signal.pthread_sigmask(_signal.SIG_SETMASK, self._mask)
        return settings_differ or environment_differs or (umask, mask) != (self._umask, self._mask)

    def _restore_settings(self, *, main_thread_only: bool) -> bool:
        was_changed = False
        for setting, saved in zip(_SETTINGS, self._settings, strict=True):
            if (setting.is_for_main_thread or not main_thread_only) and setting.read() != saved:
                setting.write(saved)
                was_changed = True
        return was_changed
