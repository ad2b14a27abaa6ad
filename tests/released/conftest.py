import pytest

from tests.released.deployment import Deployment
from tests.released.frozen import Frozen
from tests.released.release import Release

# The release whose workers may still be running when today's code is deployed.
PREVIOUS = "format_1"


@pytest.fixture(scope="session")
def old_release(tmp_path_factory):
    return Release(Frozen(PREVIOUS, "sqlite").commit, tmp_path_factory.mktemp("release"))


@pytest.fixture
def site(store, tmp_path):
    """The previous release's tables, empty, after today's `flask queue migrate`."""
    Frozen(PREVIOUS, store.name).load_tables(store)
    with Deployment(store, tmp_path) as site:
        site.command("migrate")
        yield site
