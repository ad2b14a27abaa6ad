import pytest

from tests.cli.helpers import Commands, copy_project


@pytest.fixture
def cli(site):
    site.runtime.packages = set()  # Or every job class of every test module would be this app's.
    return Commands(site)


@pytest.fixture
def project(tmp_path):
    return copy_project(tmp_path / "project")


@pytest.fixture
def shell(site, project, queue_cli):
    """Real commands in `project`, on the store of `site`."""
    names = "SQLALCHEMY_DATABASE_URI", "QUEUE_CONNECTION", "QUEUE_REDIS_URL"
    env = {f"FLASK_{name}": site.app.config[name] for name in names if name in site.app.config}
    return queue_cli("shop", env, cwd=project)
