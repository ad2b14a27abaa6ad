"""Running the queue's statements inside the transaction that wraps a test."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, TypeVar

import sqlalchemy as sa

from .link import Link

T = TypeVar("T")


def borrow_when_lent(
    link: Link,
    find_lent: Callable[[], sa.Connection | None],
    borrowing: Callable[[sa.Connection], AbstractContextManager[None]],
) -> None:
    """While `find_lent` gives a connection, `link` uses that in place of its own.

    Its own could not see the test's rows, and what they wrote would outlive the test.
    """
    run_on_its_own = link.run

    def run(work: Callable[[sa.Connection], T], **options: Any) -> T:
        if (connection := find_lent()) is None:
            return run_on_its_own(work, **options)
        with link.joining(connection), borrowing(connection):
            return work(connection)

    link.run = run  # type: ignore[method-assign]
