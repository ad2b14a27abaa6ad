"""`step.each`: a long loop whose cursor is committed with each chunk's writes."""

import sys
from collections.abc import Iterator
from operator import methodcaller
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Session, SessionTransaction

from ..errors import StepError, checked
from ..format.log_entries import LoopCursor, StepFinished
from ..format.outcomes import Returned
from ..support import units
from .leaving import PlaceOfLeaving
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
        # Kept, because the loop may be closed only after the job's app context has ended.
        database = steps.runtime.database
        self._session = database.session() if database else None
        saved = steps.history.cursors.get(name)
        self._cursor = steps.unpack(saved.cursor) if saved else None
        self._rows = saved.rows if saved else 0
        self._early_end = StepFinished(name, "each")
        self._left_at: PlaceOfLeaving | None = None

    def walk(self, source: Any, size: int) -> Iterator[Any]:
        steps = self._steps
        found = chunks_of(self._name, source, size, self._cursor, steps.runtime)
        steps.loop, earlier_error = self, sys.exception()
        try:
            with steps.inside(self._name):
                for chunk in found:
                    for item, cursor in chunk:
                        yield item
                        self._cursor, self._rows = cursor, self._rows + 1
                    self._save_cursor()
                    steps.give_way_if_asked()
        except GeneratorExit:
            if not self._is_released and steps.attempt.steps is steps:
                self._left_at = PlaceOfLeaving.find(earlier_error)
                self._end_with_next_commit()
            raise
        except BaseException:
            steps.loop = None
            raise
        steps.loop = None
        steps.save(StepFinished(self._name, "each", rows=self._rows))
        steps.give_way_if_asked()

    def before_release(self) -> None:
        """`release()` commits the items before the current one, which will be walked again."""
        if self._left_at is None or self._was_left_by_the_error_in_hand():
            self._take_back_end()
            self._save_cursor()
            self._is_released = True

    def before_next_step(self) -> None:
        """A step in an `except` or `finally` block must not commit a chunk that has raised."""
        if self._was_left_by_the_error_in_hand():
            self._take_back_end()
            if session := self._steps.runtime.session():
                session.rollback()
        self._steps.loop = None

    def _end_with_next_commit(self) -> None:
        """The job has left the loop, by a `break` or by an error, and nothing here can tell which.

        So the step's end goes with the job's next commit, or is rolled back with it.
        """
        self._early_end.rows = self._rows + 1
        self._steps.commits.unsaved.append(self._early_end)
        if self._session is not None:
            sa.event.listen(self._session, "after_soft_rollback", self._after_rollback)

    def _after_rollback(self, _: Session, transaction: SessionTransaction) -> None:
        if transaction.parent is None:
            self._take_back_end()

    def _was_left_by_the_error_in_hand(self) -> bool:
        is_unsaved = self._early_end in self._steps.commits.unsaved
        return (
            is_unsaved and self._left_at is not None and self._left_at.was_left_by_current_error()
        )

    def _take_back_end(self) -> None:
        if self._early_end in self._steps.commits.unsaved:
            self._steps.commits.unsaved.remove(self._early_end)

    def _save_cursor(self) -> None:
        steps, log = self._steps, self._steps.commits.log
        if self._name in steps.history.cursors and not all(map(log.is_up_to_date, log.stores)):
            steps.commits.stop(Returned())
        cursor = LoopCursor(self._name, steps.pack(self._name, self._cursor), self._rows)
        for store in steps.save(cursor):
            if outdated := log.take_outdated_cursors(self._name, store):
                store.transact(methodcaller("delete", *outdated))
