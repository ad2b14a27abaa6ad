"""The child's end of a lane: it receives claims, and writes down what happens to each job."""

import fcntl
import os
import socket
import threading
import time
from collections.abc import Hashable
from contextlib import suppress
from functools import partial

from ..format.notices import AtStep, Notice, Progress
from ..format.payload import encode
from .protocol import LARGE_PIPE, RING, Entry, greeting
from .threads import start_thread

_SMALLEST_PIPE = 2**14  # bytes
_PIECE = 4000  # bytes of a long line
_SHOW_EVERY = 0.1


class Journal:
    """Writes entries for the supervisor, and rings when it should read them."""

    def __init__(self, channel: int, pipe: int) -> None:
        # Under gevent, a lane is a greenlet, and this kind of socket lets the others run.
        self.socket = socket.socket(fileno=channel)
        self.socket.setblocking(True)  # The app may have set a default timeout.
        self._pipe = pipe
        self._unread, self._ring_after = 0, _capacity_of(pipe) * 3 // 4
        self.is_in_a_forked_copy = False
        self._lock = threading.RLock()  # Notices are also written from other threads.
        self._unsent: dict[Hashable, Entry] = {}  # the latest of each kind that is only for show
        self._holds_notices_back = False
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=partial(setattr, self, "is_in_a_forked_copy", True))

    def greet(self) -> None:
        self._write_and_ring(greeting())

    def write(self, entry: Entry, *, ring: bool = False) -> None:
        line = encode(entry) + b"\n"
        with self._lock:
            if ring or self._unread + len(line) >= self._ring_after:
                self._write_and_ring(line)
            else:
                self._unread += os.write(self._pipe, line)

    def ring(self) -> None:
        with self._lock:
            self.socket.sendall(RING)
            self._unread = 0

    def pass_on(self, notice: Notice, task: int = 0) -> None:
        """Of a burst of progress or steps, the first goes at once and the last soon after."""
        if self.is_in_a_forked_copy:
            return  # It has no channels.
        entry = Entry(notice=notice, task=task)
        if not isinstance(notice, Progress | AtStep):
            self.write(entry)
            return
        with self._lock:
            self._unsent[type(notice), task] = entry
            if not self._holds_notices_back:
                self._send_unsent()

    def forget_notices(self) -> None:
        """Their job has ended, and they must not be taken for the next one's."""
        self._unsent.clear()

    def _send_unsent(self, after: float = 0) -> None:
        if after:
            time.sleep(after)
        with self._lock:
            entries, self._unsent = list(self._unsent.values()), {}
            self._holds_notices_back = bool(entries)
            for entry in entries:
                self.write(entry)
            if entries:
                self.ring()
                start_thread("notice timer", partial(self._send_unsent, _SHOW_EVERY))

    def _write_and_ring(self, line: bytes) -> None:
        """A long line goes in pieces, because the supervisor empties the pipe only when rung."""
        for start in range(0, len(line), _PIECE):
            os.write(self._pipe, line[start : start + _PIECE])
            self.socket.sendall(RING)
        self._unread = 0


def _capacity_of(pipe: int) -> int:
    """A pipe of the usual size counts as the smallest, so that its reader is never far behind."""
    with suppress(AttributeError, OSError):
        if (size := fcntl.fcntl(pipe, fcntl.F_GETPIPE_SZ)) >= LARGE_PIPE:
            return size
    return _SMALLEST_PIPE
