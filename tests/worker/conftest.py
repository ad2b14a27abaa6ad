from contextlib import ExitStack, contextmanager

import pytest

from tests.support import fresh_store
from tests.worker.lab import Lab


@pytest.fixture
def make_lab(store, tmp_path):
    """`make_lab(SETTING=value)` gives a `Lab` that ends with the test."""
    with ExitStack() as stack:

        def make(**settings):
            lab = stack.enter_context(Lab(store, tmp_path, **settings))
            stack.callback(lambda: print(lab.transcript()))  # shown for a failed test only
            return lab

        yield make


@pytest.fixture
def lab(make_lab):
    return make_lab()


@pytest.fixture(scope="session")
def lasting_lab(tmp_path_factory, shared_server):
    """For a module's own fixture, whose tests share workers: `with lasting_lab("redis")`."""

    @contextmanager
    def make(name, **settings):
        folder = tmp_path_factory.mktemp(name)
        server = None if name == "sqlite" else shared_server(name)
        with fresh_store(name, folder, server) as store, Lab(store, folder, **settings) as lab:
            yield lab

    return make
