"""The state of one app's queue."""

import time
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

from flask import Flask
from sqlalchemy.orm import Session

from ..drivers.base import Driver
from ..jobs.current import from_current_app
from ..jobs.events import Event
from ..jobs.schedule import Schedule
from ..jobs.services import Services
from .connections import Connections
from .database import AppDatabase
from .registrations import Registrations
from .settings import Settings
from .subscriptions import Subscriptions

if TYPE_CHECKING:
    from ..format.crypto import Cipher

EXTENSION = "queueing"  # its key in `app.extensions`
LOADED_AT = time.monotonic()  # A restart that is asked for after this is meant for this process.


class Runtime:
    """Holds one app's settings, database, stores and registrations. It does nothing by itself."""

    def __init__(self, app: Flask, database: AppDatabase | None, registered: Registrations) -> None:
        self.app = app
        self.database = database
        self.models = database.models if database else None
        self.settings = Settings.read(app.config)
        self.registered = registered
        self.services = Services(registered.factories)
        self.connections = Connections(app, self.settings, database)
        self.packages: set[str] = set()  # the app's own top-level packages
        self.subscriptions = Subscriptions(registered, lambda: self.packages)
        self.event_watchers: list[Callable[[Event], None]] = []  # They hear of committed events.

    def driver(self, connection: str | None = None) -> Driver:
        return self.connections.get(connection).driver

    def session(self) -> Session | None:
        """This app context's session, if it has made one."""
        return self.database.existing_session() if self.database else None

    def schedules_on(self, connection: str) -> list[Schedule]:
        schedules = self.registered.schedules.values()
        return [each for each in schedules if self.connections.name_for(each.job) == connection]

    @cached_property
    def cipher(self) -> "Cipher":
        from ..format.crypto import Cipher  # It needs an extra that most apps lack.

        return Cipher(self.app)


def current_runtime() -> Runtime:
    runtime: Runtime = from_current_app(EXTENSION)
    return runtime
