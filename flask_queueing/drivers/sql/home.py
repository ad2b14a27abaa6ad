"""Finding the one schema that holds the queue, in an app that has a schema for each tenant.

An app picks a tenant with `search_path`, `USE` or a `schema_translate_map`, and a tenant may have
its own copy of our tables. Workers look in one place. So every statement names that schema, and
ignores the connection's map.
"""

import contextvars
import threading
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import sqlalchemy as sa
from flask import current_app, has_app_context

from ...errors import StoreUnreachable
from .dialects.base import Outlook
from .link import Link

_PATIENCE = 10  # seconds


class Home(NamedTuple):
    """Where the queue is."""

    schema: str | None
    usual_schema: str | None  # a connection's current schema, while no tenant is chosen
    is_certain: bool  # If not, the tables are still to be made, and may turn up elsewhere.


class HomeFinder:
    """Works out the queue's schema. The first of these that applies decides:

    1. The schema of the app's metadata, through the engine's map.
    2. The one in which a new connection, made outside any request, sees the tables.
    3. The one in which such a connection would create them.
    """

    def __init__(self, link: Link, declared: str | None) -> None:
        self._link, self._declared = link, declared
        # Read now, because an app may change its engine's map for each request.
        self._named = self._through_the_engines_map()

    def find(self, connection: sa.Connection) -> Home:
        """`connection` may be the app's. Most apps need no other."""
        if not self._link.dialect.has_schemas:
            return Home(self._named, None, is_certain=True)
        outlook = self._link.dialect.outlook(connection)
        if not (outlook.is_default and (self._named or outlook.found_in)):
            outlook = self._look_as_a_worker()
        schema = self._named or outlook.found_in or self._through_the_engines_map()
        return Home(schema or outlook.current, outlook.current, is_certain=schema is not None)

    def _through_the_engines_map(self) -> str | None:
        schemas = self._link.app_engine.get_execution_options().get("schema_translate_map") or {}
        schema: str | None = schemas.get(self._declared, self._declared)
        return schema

    def _look_as_a_worker(self) -> Outlook:
        """In a thread and an app context of their own, the app's listeners see no tenant."""
        app_context: AbstractContextManager[Any] = nullcontext()
        if has_app_context():
            app_context = current_app.app_context()
        answer: Future[Outlook] = Future()

        def look() -> None:
            try:
                with app_context:
                    outlook = self._look_through_new_connections()
                answer.set_result(outlook)
            except Exception as error:
                answer.set_exception(error)

        threading.Thread(target=contextvars.Context().run, args=[look], daemon=True).start()
        try:
            return answer.result(_PATIENCE)
        except TimeoutError:
            raise StoreUnreachable(self._link.unavailable("it does not answer")) from None

    def _look_through_new_connections(self) -> Outlook:
        link = self._link
        with link.new_connection(with_checkout_listeners=False) as connection:
            outlook = link.dialect.fresh_outlook(connection)
        if outlook.found_in or self._named or not link.app_engine.pool.dispatch.checkout:
            return outlook
        # A checkout listener usually picks a tenant, but it may pick the app's only schema.
        try:
            with link.new_connection(with_checkout_listeners=True) as connection:
                return link.dialect.outlook(connection)
        except (AttributeError, LookupError, RuntimeError):
            return outlook  # It has asked for a tenant or a request, and found none.
