"""A little shared memory, in which a supervisor sees what a child's event loop is doing.

It stays readable while a job blocks the loop, even in C code that lets no other thread run.
"""

import mmap
import os
import tempfile

_SIZE = 16
_TICKED, _TASK = 0, 1


class LoopPage:
    """The child writes to it, and the supervisor reads."""

    def __init__(self, descriptor: int) -> None:
        self._values = memoryview(mmap.mmap(descriptor, _SIZE)).cast("d")

    @staticmethod
    def new_descriptor() -> int:
        if hasattr(os, "memfd_create"):
            descriptor = os.memfd_create("flask-queueing")
        else:
            with tempfile.TemporaryFile() as file:
                descriptor = os.dup(file.fileno())
        os.ftruncate(descriptor, _SIZE)
        return descriptor

    @property
    def ticked(self) -> float:
        """When the loop last came round, by `time.monotonic`."""
        return self._values[_TICKED]

    @property
    def task(self) -> int:
        """The number of the job whose code is running, or zero."""
        return int(self._values[_TASK])

    def tick(self, now: float) -> None:
        self._values[_TICKED] = now

    def show_task(self, number: int) -> None:
        self._values[_TASK] = number
