"""Whatever is wrong with the set-up, a command prints one line with the cause and the fix."""

import pytest

from tests.cli.helpers import Commands, edit
from tests.support import free_port
from tests.support.site import Site

pytest_plugins = ["tests.support.site_fixtures"]

ON_THE_STORE = [
    *("failed", "failed abc", "retry all", "forget abc", "flush -y", "prune-failed -y"),
    *("restart", "pause", "resume", "clear -y", "cancel abc", "health", "work"),
]


@pytest.fixture
def commands_with(request):
    def make(**settings):
        site = Site({"SQLALCHEMY_DATABASE_URI": "sqlite://"} | settings)
        site.runtime.packages = set()
        request.addfinalizer(site.close)
        return Commands(site)

    return make


def test_missing_tables(commands_with, tmp_path):
    cli = commands_with(SQLALCHEMY_DATABASE_URI=f"sqlite:///{tmp_path}/empty")
    for command in ON_THE_STORE:
        assert "Run `flask queue migrate`" in cli.error(*command.split())


@pytest.mark.parametrize("scheme", ["postgresql+psycopg", "mysql+pymysql"])
def test_an_unreachable_database(commands_with, scheme):
    url = f"{scheme}://shop:hunter2@127.0.0.1:{free_port()}/shop"
    cli = commands_with(SQLALCHEMY_DATABASE_URI=url)
    for command in [*ON_THE_STORE, "migrate"]:
        line = cli.error(*command.split())
        assert "SQLALCHEMY_DATABASE_URI" in line
        assert "hunter2" not in line


def test_an_unreachable_redis(commands_with):
    url = f"redis://:hunter2@127.0.0.1:{free_port()}"
    cli = commands_with(QUEUE_CONNECTION="redis", QUEUE_REDIS_URL=url, QUEUE_OUTBOX=False)
    for command in ON_THE_STORE[:-1]:
        line = cli.error(*command.split())
        assert "QUEUE_REDIS_URL" in line
        assert "hunter2" not in line


@pytest.mark.parametrize(
    ("command", "fix"),
    [
        ("failed --connection rabbit", "use one of database, redis"),
        ("failed --connection redis", "Set QUEUE_REDIS_URL"),
        ("failed --limit 0", "at least 1"),
        ("pause a/b", "is not a queue name"),
        ("work --timeout soon", "give seconds"),
        ("unit systemd --tries many", "whole number"),
    ],
)
def test_a_wrong_option(cli, command, fix):
    assert fix in cli.error(*command.split())


@pytest.mark.parametrize(
    ("env", "fix"),
    [
        ({"QUEUE_RETRY_AFTER": "soon"}, "QUEUE_RETRY_AFTER is wrong"),
        ({"FLASK_SQLALCHEMY_DATABASE_URI": "shop.db"}, "check SQLALCHEMY_DATABASE_URI"),
        (
            {"FLASK_SQLALCHEMY_DATABASE_URI": "sqlite:////no/such/folder", "FLASK_CREATE_ALL": 1},
            "unable to open database file",
        ),
    ],
)
def test_a_setting_that_stops_the_app_from_loading(shell, env, fix):
    command = shell.run("failed", env=env, check=False)
    (line,) = command.output.splitlines()
    assert (command.returncode, fix in line) == (1, True), line


def test_a_mistake_in_a_job_class(shell, project):
    edit(project / "shop/jobs.py", "timeout = 300", "tries = 0")
    (line,) = shell.run("work", check=False).output.splitlines()
    assert "shop/jobs.py:9: Hold.tries is wrong" in line


def test_an_app_starts_without_the_packages_that_only_some_commands_need(shell):
    script = "import shop, sys; shop.create_app(); print(*sys.modules)"
    (python := shell.spawn("python", "-c", script)).wait()
    modules = set(python.stdout.split())
    assert modules & {"flask_queueing.cli", "rich", "watchfiles"} == {"flask_queueing.cli"}
