"""The supervisor's end of a lane: it sends claims, and reads what the child has written down."""

import os
import selectors
import socket
from collections.abc import Iterator
from contextlib import suppress

from .child import Child
from .protocol import Entry, decode_journal, greeting

LONGEST_SLEEP = 3600


class Channel:
    """One socket and one journal of a child."""

    def __init__(self, child: Child, index: int) -> None:
        self._child = child
        self._socket, self._journal = child.channels[index]
        self._partial_line = bytearray()
        self._selector = selectors.PollSelector()
        self._selector.register(self._socket.fileno(), selectors.EVENT_READ)
        self._selector.register(child.exit_signal, selectors.EVENT_READ)

    def await_greeting(self) -> bool:
        """False if the child has died first, or speaks another version."""
        heard = b""
        while b"\n" not in heard:
            if not self.wait(LONGEST_SLEEP):
                return False
            heard += b"".join(self._journal_chunks())
        if heard != greeting():
            self._child.speaks_another_version = True
            self._child.put_down()
        return heard == greeting()

    def send(self, data: bytes) -> None:
        with suppress(OSError):  # `wait` finds out about a dead child.
            self._socket.sendall(data)

    def send_what_fits(self, data: bytes | bytearray) -> int:
        """Returns the number of bytes that have gone."""
        try:
            return self._socket.send(data, socket.MSG_DONTWAIT)
        except OSError:
            return 0

    def wait(self, seconds: float) -> bool:
        """Sleep until the child rings. False if it has died."""
        exited = self._child.exited
        if not exited.is_set() and self._selector.select(seconds) and not exited.is_set():
            rings = b""
            with suppress(OSError):
                rings = self._socket.recv(4096)
            if not rings and not exited.wait(1):
                self._child.put_down()  # It has closed its end, and lives on.
        return not exited.is_set()

    def read(self) -> list[Entry]:
        entries = []
        for chunk in self._journal_chunks():
            lines, newline, rest = chunk.rpartition(b"\n")
            if newline:
                entries += decode_journal(self._partial_line + lines)
                self._partial_line.clear()
            self._partial_line += rest
        return entries

    def _journal_chunks(self) -> Iterator[bytes]:
        with suppress(BlockingIOError):
            while chunk := os.read(self._journal, 65536):
                yield chunk
