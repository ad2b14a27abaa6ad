"""`step.each`: a long loop whose cursor is committed with each chunk's writes."""

from collections.abc import Iterator
from operator import methodcaller
from typing import Any

from ..errors import StepError, checked
from ..format.log_entries import LoopCursor, StepFinished
from ..format.outcomes import Returned
from ..jobs.interrupts import Stop
from ..support import units
from .passes import Pass
from .sources import chunks_of


def each_step(steps: Pass, name: str, source: Any, size: int, was: str | None) -> Iterator[Any]:
    size = checked(StepError, f"The size of the step {name!r}", units.count, size)
    name = steps.reach(name, "each", was)
    if name in steps.history.finished:
        return iter(())
    return _Loop(steps, name).walk(source, size)


class _Loop:
    """One walk through a source, from the cursor that the last attempt has left."""

    def __init__(self, steps: Pass, name: str) -> None:
        self._steps, self._name = steps, name
        self._is_released = False
        saved = steps.history.cursors.get(name)
        self._cursor = steps.unpack(saved.cursor) if saved else None
        self._rows = saved.rows if saved else 0

    def walk(self, source: Any, size: int) -> Iterator[Any]:
        steps = self._steps
        found = chunks_of(self._name, source, size, self._cursor, steps.runtime)
        steps.on_release = self._save_before_release
        try:
            with steps.inside(self._name):
                for chunk in found:
                    for item, cursor in chunk:
                        yield item
                        self._cursor, self._rows = cursor, self._rows + 1
                    self._save_cursor()
                    steps.give_way_if_asked()
        except GeneratorExit:
            # The job has left the loop, by a `break` or by an exception, and nothing here can tell
            # which. So the step's end goes with the job's next commit, or is rolled back with it.
            if not self._is_released and steps.attempt.steps is steps:
                steps.commits.unsaved.append(StepFinished(self._name, "each", rows=self._rows + 1))
            raise
        finally:
            steps.on_release = None
        steps.save(StepFinished(self._name, "each", rows=self._rows))
        steps.give_way_if_asked()

    def _save_before_release(self) -> None:
        """`release()` commits the items before the current one, which will be walked again."""
        self._save_cursor()
        self._is_released = True

    def _save_cursor(self) -> None:
        steps, log = self._steps, self._steps.commits.log
        if self._name in steps.history.cursors and not all(map(log.is_up_to_date, log.stores)):
            raise Stop(Returned())
        cursor = LoopCursor(self._name, steps.pack(self._name, self._cursor), self._rows)
        for store in steps.save(cursor):
            if outdated := log.take_outdated_cursors(self._name, store):
                store.transact(methodcaller("delete", *outdated))
