"""The app's own database, as the queue sees it. `styles/` has one class for each kind of app."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa
from flask import Flask
from sqlalchemy.orm import Session, registry

from .models import AppModels


@dataclass(frozen=True)
class Engines:
    """The default engine, which has the queue's tables, and each further one under its name."""

    default: sa.Engine
    binds: dict[str, sa.Engine]


class AppDatabase(ABC):
    """One app's engines, models and sessions."""

    url_setting: str  # where the app says which database it uses, for messages
    # The app itself binds and closes the session, and may arrange for either after `init_app`.
    is_managed_by_hand = False
    shares_metadata = True  # The queue's tables are on the app's metadata.

    def __init__(self, mapped: registry | None) -> None:
        self.models = AppModels(mapped, self.session)

    @abstractmethod
    def engines(self) -> Engines:
        """The same object each time, until the app binds its session to another engine."""

    @abstractmethod
    def metadata(self, bind: str | None = None) -> sa.MetaData: ...

    @abstractmethod
    def session(self) -> Session:
        """The current session, which is made on first use."""

    @abstractmethod
    def existing_session(self) -> Session | None: ...

    @abstractmethod
    def test_connection(self, bind: str | None = None) -> sa.Connection | None:
        """The connection whose transaction a fixture has wrapped the current test in, if any."""

    @property
    def is_bound(self) -> bool:
        """Whether `engines` has an answer yet."""
        return True

    @property
    def engine(self) -> sa.Engine:
        return self.engines().default

    @property
    def binds(self) -> dict[str, sa.Engine]:
        return self.engines().binds

    @property
    def other_engines(self) -> list[sa.Engine]:
        return list(self.binds.values())

    def prepare_for_jobs(self, app: Flask, run_coroutine: Callable[[Any], Any]) -> None:  # noqa: B027
        """See to it that each attempt's app context has a session of its own, and closes it."""

    def session_set_aside(self) -> AbstractContextManager[None]:
        """Around jobs that run in the caller's thread, and must not get the caller's session."""
        return nullcontext()
