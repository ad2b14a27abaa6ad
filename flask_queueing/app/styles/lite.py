"""An app that uses Flask-SQLAlchemy-Lite."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import sqlalchemy as sa
from flask import Flask, has_app_context
from flask_sqlalchemy_lite import SQLAlchemy
from sqlalchemy.orm import Session

from ...errors import ConfigurationError
from ...jobs.current import running_attempt
from ...support.naming import package_of
from .factory import FactoryDatabase


class LiteDatabase(FactoryDatabase):
    """Create it inside its app's context."""

    url_setting = "SQLALCHEMY_ENGINES"

    def __init__(self, db: SQLAlchemy, models: object) -> None:
        names = {engine: name for name, engine in db.engines.items()}
        super().__init__(db.sessionmaker, models, names)
        self._db = db
        if not self.is_bound:
            raise ConfigurationError(
                'The queue needs an engine that is not async. Set SQLALCHEMY_ENGINES["default"].'
            )

    def session(self) -> Session:
        return self._db.session

    def existing_session(self) -> Session | None:
        """Lite does not tell whether it has made one, and an unused session costs little."""
        return self._db.session if has_app_context() else None

    def test_connection(self, bind: str | None = None) -> sa.Connection | None:
        """`db.test_isolation()` sets this option, and has each engine give out one connection."""
        if self._factory.kw.get("join_transaction_mode") == "create_savepoint":
            engine = self.engine if bind is None else self.binds[bind]
            if "connect" in vars(engine) and (shared := engine.connect()).in_transaction():
                return shared
        return super().test_connection(bind)

    def prepare_for_jobs(self, app: Flask, run_coroutine: Callable[[Any], Any]) -> None:
        """Lite closes its async sessions in an async teardown function.

        For that, Flask starts a thread and an event loop, which takes longer than most jobs. It
        also refuses to do so in a thread that has a loop, and then closes no session at all.
        """

        def tear_down(close: Callable[..., Any], error: BaseException | None) -> None:
            if running_attempt.get(None) is None:
                app.ensure_sync(close)(error)
            elif self._db.async_engines:
                run_coroutine(close(error))

        functions = app.teardown_appcontext_funcs
        for position, function in enumerate(functions):
            is_async = inspect.iscoroutinefunction(function)
            if is_async and package_of(function.__module__) == "flask_sqlalchemy_lite":
                functions[position] = partial(tear_down, function)
