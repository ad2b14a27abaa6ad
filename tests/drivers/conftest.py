from contextlib import ExitStack

import pytest
from flask_sqlalchemy import SQLAlchemy

from tests.support import PgBouncer
from tests.support.site import Site, db, ran


@pytest.fixture
def open_site(store):
    """`open_site(**engine_options)` gives an app, inside its context, that has not yet connected.

    Its database starts empty, and is the test's own to damage. Each call is like another process.
    """
    ran.clear()
    with ExitStack() as stack:

        def make(url=store.database_url, metadata=None, **engine_options):
            settings = {"SQLALCHEMY_DATABASE_URI": url, "SQLALCHEMY_ENGINE_OPTIONS": engine_options}
            own_db = db if metadata is None else SQLAlchemy(metadata=metadata)
            site = Site(store.settings | settings, own_db)
            stack.callback(site.close)
            stack.enter_context(site.app.app_context())
            site.engine = own_db.engine
            return site

        yield make


@pytest.fixture(scope="session")
def pgbouncer(shared_server):
    with PgBouncer(shared_server("postgresql")) as server:
        yield server
