"""When each job started, in a file that every process maps into memory.

Stamping costs a job no system call and no trip to a store, on any queue and across forks.
"""

import mmap
import time
from pathlib import Path

VARIABLE = "BENCHMARK_BOARD"
SLOTS = 4_000_000
# A long job stamps its stages in these slots, which are out of the way of the numbered jobs.
BEGAN, TENTH, PAUSED, RESUMED, ENDED = range(3_900_000, 3_900_005)


class Board:
    def __init__(self, path):
        with Path(path).open("a+b") as file:
            file.truncate(8 * SLOTS)
            self.times = memoryview(mmap.mmap(file.fileno(), 0)).cast("d")

    def stamp(self, number):
        self.times[number] = time.monotonic()

    def wipe(self, numbers):
        for number in numbers:
            self.times[number] = 0

    def starts(self, numbers):
        """The times of the jobs that have started, earliest first."""
        return sorted(filter(None, map(self.times.__getitem__, numbers)))

    def is_full(self, numbers):
        # From the end, so that looking takes almost no processor time from the worker.
        return all(map(self.times.__getitem__, reversed(numbers)))


def rate(times):
    """Events a second from the first to the last, which leaves start-up out."""
    return (len(times) - 1) / (times[-1] - times[0])
