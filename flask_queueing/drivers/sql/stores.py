"""What some stores have and others lack, for code that may be given any driver."""

from contextlib import AbstractContextManager, nullcontext

from ..base import Driver
from .driver import SqlDriver
from .sidecar import Sidecar

MOMENT = 0.25  # seconds


def sidecar_of(driver: Driver) -> Sidecar | None:
    """Only a SQLite file has one."""
    return driver.link.sidecar if isinstance(driver, SqlDriver) else None


def impatient(driver: Driver, seconds: float = MOMENT) -> AbstractContextManager[None]:
    """In this block, a lock that is held for longer raises `StoreLocked`. Redis has no locks."""
    return driver.link.impatient(seconds) if isinstance(driver, SqlDriver) else nullcontext()


def on_kept_connection(driver: Driver) -> AbstractContextManager[None]:
    """In this block, a call to a SQL server never waits for a connection."""
    return driver.link.on_kept_connection() if isinstance(driver, SqlDriver) else nullcontext()
