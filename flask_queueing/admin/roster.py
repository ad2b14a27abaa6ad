"""Reading what workers last said about themselves.

Each worker has a record in the store. On SQLite, that record only says that the worker exists, or
has been declared dead. Its heartbeats go to a file beside the database. A worker of 0.1.0 touches a
file of the same name, and leaves it empty.
"""

from contextlib import suppress

import msgspec

from ..drivers.base import Driver
from ..drivers.sql.stores import sidecar_of
from ..format.presence import WORKER, WORKER_FILE, WorkerInfo


def all_workers(driver: Driver) -> list[WorkerInfo]:
    """Silent and dead ones too."""
    return [with_last_beat(driver, each) for each in driver.records(WORKER, WorkerInfo).values()]


def find_worker(driver: Driver, worker_id: str) -> WorkerInfo | None:
    stored = driver.get(WORKER + worker_id, WorkerInfo)
    return with_last_beat(driver, stored) if stored else None


def with_last_beat(driver: Driver, stored: WorkerInfo) -> WorkerInfo:
    if stored.dead or (sidecar := sidecar_of(driver)) is None:
        return stored
    name = WORKER_FILE + stored.id
    if not stored.is_of_first_release:
        with suppress(msgspec.DecodeError):  # It has gone, or a power cut has damaged it.
            return msgspec.json.decode(sidecar.read(name) or b"", type=WorkerInfo)
    return msgspec.structs.replace(stored, seen=sidecar.changed_at(name) or stored.seen)
