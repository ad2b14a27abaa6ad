import signal
from contextlib import ExitStack
from functools import cache

import pytest

from flask_queueing.jobs.spec import specs
from tests.support import SERVERS, STORES, QueueCli, fresh_store


def pytest_configure(config):
    # A run that is told to end stops its servers and workers, as after Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    for marker in (
        "stores(*names): run on these stores only",
        "private_server: `store.server` is this test's own, to stop, kill or freeze",
    ):
        config.addinivalue_line("markers", marker)


def pytest_generate_tests(metafunc):
    if "store" in metafunc.fixturenames:
        chosen = metafunc.definition.get_closest_marker("stores")
        private = metafunc.definition.get_closest_marker("private_server")
        names = chosen.args if chosen else tuple(SERVERS) if private else STORES
        metafunc.parametrize("store", names, indirect=True)


@pytest.fixture(autouse=True)
def forget_local_jobs():
    """A job that a test defines must not count among the jobs of a later test's app."""
    before = set(specs)
    yield
    for name in specs.keys() - before:
        if "<locals>" in specs[name].cls.__qualname__:
            del specs[name]


@pytest.fixture(scope="session")
def shared_server():
    """`shared_server("redis")`, started on first use.

    Each xdist worker has its own, because Redis's channels reach across its databases.
    """
    with ExitStack() as stack:
        yield cache(lambda name: stack.enter_context(SERVERS[name]()))


@pytest.fixture
def store(request, tmp_path, shared_server):
    """An empty `Store` of each kind in turn. See the markers `stores` and `private_server`."""
    name = request.param
    with ExitStack() as stack:
        if name == "sqlite":
            server = None
        elif request.node.get_closest_marker("private_server"):
            server = stack.enter_context(SERVERS[name]())
        else:
            server = shared_server(name)
        yield stack.enter_context(fresh_store(name, tmp_path, server))


@pytest.fixture
def queue_cli(request):
    """`queue_cli("package.module", store.env)` gives a `QueueCli` that ends with the test."""
    if "store" in request.fixturenames:
        request.getfixturevalue("store")  # Set up first, so that it outlives the workers.

    def report(cli):
        for process in cli.processes:
            print(process)  # pytest shows this for a failed test only.

    with ExitStack() as stack:

        def make(*args, **options):
            cli = stack.enter_context(QueueCli(*args, **options))
            stack.callback(report, cli)
            return cli

        yield make
