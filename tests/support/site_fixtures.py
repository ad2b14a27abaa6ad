"""Fixtures for `site.py`. A test module asks for them with `pytest_plugins`."""

import os
from contextlib import ExitStack
from functools import cache

import pytest

from flask_queueing import signals
from flask_queueing.app.runtime import current_runtime

from .site import Site, db, ran
from .stores import fresh_store
from .styles import CLASSIC, LITE, PLAIN, STYLES

# These run in each style of app. To save time, two of the styles get only some of the stores,
# unless TEST_EVERY_STYLE is set.
IN_EACH_STYLE = {
    "dispatch/test_once.py",
    "dispatch/test_transaction.py",
    "attempts/test_exactly_once.py",
}
STORES_OF = {LITE: ("sqlite",), PLAIN: ("sqlite", "postgresql")}


def pytest_generate_tests(metafunc):
    name = "/".join(metafunc.definition.path.parts[-2:])
    if name in IN_EACH_STYLE and "style" in metafunc.fixturenames:
        metafunc.parametrize("style", STYLES)


def pytest_collection_modifyitems(items):
    def is_wanted(item):
        chosen = item.callspec.params if hasattr(item, "callspec") else {}
        stores = STORES_OF.get(chosen.get("style")) if "make_site" in item.fixturenames else None
        return stores is None or chosen.get("site", "sqlite") in stores

    if not os.environ.get("TEST_EVERY_STYLE"):
        items[:] = filter(is_wanted, items)


@pytest.fixture
def style():
    return CLASSIC


@pytest.fixture(scope="session")
def site_store(shared_server, tmp_path_factory):
    """One database of each kind, because emptying it is far quicker than making another."""
    with ExitStack() as stack:

        @cache
        def store(name):
            server = None if name == "sqlite" else shared_server(name)
            made = stack.enter_context(fresh_store(name, tmp_path_factory.mktemp(name), server))
            site = Site(made.settings)
            with site.app.app_context():
                db.create_all()
            site.close()
            return made

        yield store


@pytest.fixture
def make_site(site_store, style):
    """`make_site("redis", QUEUE_OUTBOX=False)`: an empty `Site`, inside its app context."""
    ran.clear()
    with ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())

        @cache
        def redis_url():
            return stack.enter_context(site_store("redis").server.database())

        @cache
        def empty(store):
            with db.engine.begin() as connection:
                for table in db.metadata.sorted_tables:
                    connection.execute(table.delete())
            if sidecar := current_runtime().connections.app_tables.link.sidecar:
                for name in [*sidecar.names("requests/"), *sidecar.names("worker-"), "alerts"]:
                    sidecar.remove(name)

        def make(store="sqlite", **settings):
            redis = {"QUEUE_REDIS_URL": redis_url()} if store == "redis" else {}
            site = Site(site_store(store).settings | redis | settings, style=style, patch=patch)
            site.store = store
            stack.callback(site.close)
            stack.enter_context(site.app.app_context())
            if "SQLALCHEMY_DATABASE_URI" in settings:
                db.create_all()
            else:
                empty(store)
            return site

        yield make


@pytest.fixture
def site(request, make_site):
    return make_site(getattr(request, "param", "sqlite"))


@pytest.fixture
def fake(site):
    with site.queue.fake() as fake:
        yield fake


@pytest.fixture
def heard():
    """Every job signal that the test causes, as (name, details)."""
    found = []

    def receiver(name):
        return lambda app, **details: found.append((name, details))

    with ExitStack() as stack:
        for name in signals.__all__:
            if name.startswith("job_"):
                stack.enter_context(getattr(signals, name).connected_to(receiver(name)))
        yield found
