"""Forwarding the outbox entries that their dispatchers could not."""

import logging
import time

from ..app.announcements import announce_duplicates
from ..attempts.setup import Setup
from ..dispatch.damaged import set_aside
from ..dispatch.outbox import Outbox
from ..errors import StoreUnavailable
from ..format.plans import Plan

log = logging.getLogger("flask_queueing")

_AT_ONCE = 100


class Relay:
    """An entry that the store refuses does not hold up the others.

    It is set aside once it is clear that the entry is at fault, and not the store: when others pass
    beside it, or when it has been refused for `QUEUE_DEPLOY_GRACE`.
    """

    def __init__(self, setup: Setup) -> None:
        self._runtime, self._outbox = setup.runtime, Outbox(setup.connection)
        self._databases = setup.connection.outbox_tables or ()
        self._refused_since: dict[str, float] = {}

    def has_work(self) -> bool:
        waiting = self._outbox.waiting(len(self._refused_since) + 1)
        return bool(waiting.keys() - self._refused_since.keys())

    def run(self) -> float | None:
        # It looks past the entries that it has seen refused, however many they are.
        limit = len(self._refused_since) + _AT_ONCE
        entries = self._outbox.waiting(limit)
        errors: dict[str, Exception] = {}
        if entries and self._forward(entries):
            tries = {key: self._forward({key: plans}) for key, plans in entries.items()}
            errors = {key: error for key, error in tries.items() if error}
        self._deal_with(errors, have_others_passed=len(errors) < len(entries))
        return 0 if len(entries) == limit else None

    def _forward(self, entries: dict[str, list[Plan]]) -> Exception | None:
        """Returns the error, if there is one that is no outage."""
        try:
            duplicates = self._outbox.forward(entries)
        except StoreUnavailable:
            raise
        except Exception as error:
            return error
        announce_duplicates(self._runtime.app, duplicates)
        self._outbox.remove(list(entries))
        return None

    def _deal_with(self, errors: dict[str, Exception], *, have_others_passed: bool) -> None:
        now, known = time.monotonic(), self._refused_since
        self._refused_since = {key: known.get(key, now) for key in errors}
        for key, error in errors.items():
            if key not in known:
                log.error("The outbox entry %s could not be forwarded: %s", key, error)
            waited = now - self._refused_since[key]
            if have_others_passed or waited >= self._runtime.settings.deploy_grace:
                for tables in self._databases:
                    if raw := tables.read([key]).get(key):
                        set_aside(tables, key, raw)
