"""Requests that wait beside a SQLite database, because someone holds its write lock.

A worker claims nothing while one is waiting, and stores it as soon as it gets the lock. So a pause
that is asked for during a long job applies before the next job.
"""

import logging
import secrets
import time

import msgspec

from ..drivers.base import Driver
from ..drivers.sql.stores import sidecar_of
from ..errors import StoreUnavailable
from ..format.payload import encode
from ..format.presence import Cancellation, ControlChange, Request

log = logging.getLogger("flask_queueing")

_FOLDER = "requests/"
_decode = msgspec.json.Decoder(Request).decode
_out_of_reach: set[str] = set()  # the files that this process has dealt with, and cannot remove


class Requests:
    """The requests that wait for one store. Any other store than a SQLite file has none."""

    def __init__(self, driver: Driver) -> None:
        self._sidecar = sidecar_of(driver)

    @property
    def can_wait(self) -> bool:
        return self._sidecar is not None

    def add(self, request: Request) -> str:
        """Returns the request's name."""
        assert self._sidecar is not None
        name = f"{_FOLDER}{time.time_ns():020d}-{secrets.token_hex(4)}"
        self._sidecar.write(name, encode(request))
        return name

    def waiting(self) -> dict[str, Request]:
        """By name, oldest first."""
        found: dict[str, Request] = {}
        if self._sidecar is None:
            return found
        for name in self._sidecar.names(_FOLDER):
            try:
                if name not in _out_of_reach:
                    found[name] = _decode(self._sidecar.read(name) or b"")
            except msgspec.DecodeError:
                continue  # It is being written, has just gone, or is from a later release.
        return found

    def control_changes(self) -> dict[str, ControlChange]:
        waiting = self.waiting().items()
        return {name: each for name, each in waiting if isinstance(each, ControlChange)}

    def cancellations(self) -> dict[str, Cancellation]:
        waiting = self.waiting().items()
        return {name: each for name, each in waiting if isinstance(each, Cancellation)}

    def cancelled_ids(self) -> set[str]:
        return {job_id for each in self.cancellations().values() for job_id in each.ids}

    def remove(self, name: str) -> None:
        assert self._sidecar is not None
        try:
            self._sidecar.remove(name)
        except StoreUnavailable as error:  # It must not keep this worker from claiming for ever.
            _out_of_reach.add(name)
            log.warning("%s", error)
