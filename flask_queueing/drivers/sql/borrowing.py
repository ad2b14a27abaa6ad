"""Running the queue's statements inside the transaction that wraps a test."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

import sqlalchemy as sa

from .link import Link


def borrow_when_lent(
    link: Link,
    find_lent: Callable[[], sa.Connection | None],
    borrowing: Callable[[sa.Connection], AbstractContextManager[None]],
) -> None:
    """While `find_lent` gives a connection, `link` uses that in place of its own.

    Its own could not see the test's rows, and what they wrote would outlive the test.
    """

    @contextmanager
    def loan_of(connection: sa.Connection) -> Iterator[sa.Connection]:
        with link.joining(connection), borrowing(connection):
            yield connection

    def find_loan() -> AbstractContextManager[sa.Connection] | None:
        connection = find_lent()
        return None if connection is None else loan_of(connection)

    link.find_loan = find_loan
