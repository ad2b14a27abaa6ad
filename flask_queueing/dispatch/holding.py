"""Holding back a job that was dispatched with nothing uncommitted.

A view often dispatches first, and then saves a row with the job's id. The job must not start before
that row exists. So it goes with the next commit or rollback, or when the view ends. Anything that
looks for the job sends it at once.
"""

import inspect
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from flask import Flask, Response, current_app, g, has_app_context, request_started

from ..app.transaction import Followed, FollowedSession
from ..errors import QueueError

_KEY = "_flask_queueing_held"  # in `g`


class Held:
    """The transactions that hold jobs back in one app context."""

    def __init__(self) -> None:
        self.is_in_view = False
        self._transactions: list[Followed] = []

    def add(self, transaction: Followed) -> None:
        if transaction not in self._transactions:
            self._transactions = [each for each in self._transactions if each.waiting_count]
            self._transactions.append(transaction)

    def send(self) -> None:
        while self._transactions:
            self._transactions.pop(0).send_held()

    def end_view(self) -> None:
        """Where writes are uncommitted, the jobs wait on: the app may commit in a teardown."""
        self.is_in_view = False
        for transaction in list(self._transactions):
            if not _is_uncommitted(transaction):
                transaction.send_held()


def held_so_far() -> Held | None:
    # Calling a method through Flask's proxy would take several times as long.
    held: Held | None = g._get_current_object().get(_KEY)  # noqa: SLF001
    return held


def held_here() -> Held:
    held: Held = held_so_far() or g.setdefault(_KEY, Held())
    return held


def send_held() -> None:
    """For whatever looks for jobs."""
    if has_app_context() and (held := held_so_far()):
        held.send()


def watch_views(app: Flask) -> None:
    request_started.connect(_begin_view, app)
    app.after_request(_end_view)
    app.teardown_request(_end_failed_view)


def _is_uncommitted(transaction: Followed) -> bool:
    """This must not ask the database, because an error may have spoilt the transaction."""
    return isinstance(transaction, FollowedSession) and transaction.is_known_to_be_uncommitted()


def _begin_view(app: Flask) -> None:
    held_here().is_in_view = True


def _end_view(response: Response) -> Response:
    """If the store is down, the client gets the answer that it would if the view had raised."""
    held = held_here()
    try:
        held.end_view()
    except QueueError as error:
        return current_app.make_response(current_app.handle_user_exception(error))
    if inspect.isgenerator(chunks := response.response):
        response.call_on_close(chunks.close)
        response.response = _as_views(chunks, held)
    return response


def _end_failed_view(_: BaseException | None) -> None:
    """An error that Flask does not turn into a response skips `_end_view`."""
    if held := held_so_far():
        with suppress(QueueError):  # It has been logged, and must not hide the view's own error.
            held.end_view()


def _as_views(chunks: Iterable[Any], held: Held) -> Iterator[Any]:
    """In a streamed response, the making of each chunk counts as a view."""
    try:
        held.is_in_view = True
        for chunk in chunks:
            held.end_view()
            yield chunk
            held.is_in_view = True
    finally:
        held.end_view()
