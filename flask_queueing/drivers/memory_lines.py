"""The waiting jobs of one queue in memory, in the order that `lines.py` describes."""

from bisect import bisect_left, insort
from collections import OrderedDict

from ..format.stored import StoredJob
from .lines import in_rounds, level_of, line_of

Entry = tuple[float, str]  # when a job is due, and its id


class MemoryLines:
    """A job joins its line when it is due. A line that has had its turn goes to the back."""

    def __init__(self) -> None:
        self._entries: list[Entry] = []  # all of the jobs, in order
        self._outside: list[Entry] = []  # those that have not joined their lines
        self._line_of: dict[str, str] = {}
        self._levels: dict[str, OrderedDict[str, list[Entry]]] = {}
        self._now = 0.0

    def __bool__(self) -> bool:
        return bool(self._entries)

    @property
    def first_due(self) -> float:
        return self._entries[0][0]

    def add(self, job: StoredJob) -> None:
        self._line_of[job.id] = line_of(job.payload)
        insort(self._entries, (job.due, job.id))
        insort(self._outside, (job.due, job.id))

    def remove(self, job: StoredJob) -> None:
        entry, line = (job.due, job.id), self._line_of.pop(job.id)
        _remove(self._entries, entry)
        if _remove(self._outside, entry):
            return
        lines = self._levels[level_of(line)]
        _remove(lines[line], entry)
        if not lines[line]:
            del lines[line]
        if not lines:
            del self._levels[level_of(line)]

    def advance_to(self, now: float) -> None:
        """Let the jobs that are due join their lines."""
        if now < self._now:  # The clock had been put forward, so some are no longer due.
            self._outside, self._levels = list(self._entries), {}
        self._now = now
        due = bisect_left(self._outside, True, key=lambda entry: entry[0] > now)
        for entry in self._outside[:due]:
            line = self._line_of[entry[1]]
            lines = self._levels.setdefault(level_of(line), OrderedDict())
            insort(lines.setdefault(line, []), entry)
        del self._outside[:due]

    def take_turn(self) -> str | None:
        """The id of the next job, which the caller then removes."""
        if not self._levels:
            return None
        lines = self._levels[min(self._levels)]
        line = next(iter(lines))
        lines.move_to_end(line)
        return lines[line][0][1]

    def put_first(self, line: str) -> None:
        if line in (lines := self._levels.get(level_of(line), OrderedDict())):
            lines.move_to_end(line, last=False)

    def in_order(self) -> list[str]:
        """The ids of the due jobs, next first."""

        def read(lines: list[str], skip: int, depth: int) -> dict[str, list[str]]:
            entries = {line: self._levels[level_of(line)][line] for line in lines}
            return {line: [i for _, i in entries[line][skip : skip + depth]] for line in lines}

        return [
            job_id
            for level in sorted(self._levels)
            for _, job_id in in_rounds(list(self._levels[level]), read, len(self._entries))
        ]


def _remove(entries: list[Entry], entry: Entry) -> bool:
    """False if it was not there."""
    position = bisect_left(entries, entry)
    if is_there := entries[position : position + 1] == [entry]:
        del entries[position]
    return is_there
