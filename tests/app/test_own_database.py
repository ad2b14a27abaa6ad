"""`QUEUE_DATABASE_URL`: the queue in another database than the app's."""

import traceback
from contextlib import ExitStack

import pytest
import sqlalchemy as sa

from flask_queueing import Job, once
from flask_queueing.app.settings import Settings
from flask_queueing.dispatch.outbox import Outbox
from flask_queueing.errors import ConfigurationError
from tests.cli.helpers import Commands
from tests.support import free_port
from tests.support.site import Boom, Say, Ship, Site, Solo, add_order, db, notes, ran

pytest_plugins = ["tests.support.site_fixtures"]


class Award(Job):
    def handle(self):
        add_order(note=f"first: {once('award')}")


@pytest.fixture
def bare(tmp_path):
    """`bare(**settings)` is an app without `db`, and `bare(db, ...)` one with it."""
    with ExitStack() as stack:

        def make(db=None, **settings):
            site = Site(settings, db, instance_path=str(tmp_path / "instance"))
            stack.callback(site.close)
            return site

        yield make


def outbox(site):
    return Outbox(site.runtime.connections.get())


@pytest.mark.stores("sqlite", "postgresql", "mariadb")
def test_jobs_go_with_the_commit_and_their_logs_and_keys_stay_with_the_data(
    make_site, store, monkeypatch
):
    as_hosts_write_it = store.database_url.replace("ql+psycopg:", ":").replace("+pymysql", "")
    site = make_site(QUEUE_DATABASE_URL=f" {as_hosts_write_it}\n")
    cli = Commands(site)
    for command in (["health", "--store-only"], ["doctor"], ["work"]):
        assert f"{site.driver.address} lacks queue_jobs" in cli.run(*command).output
    assert f"queue_once in {site.driver.address}" in cli("migrate")
    cli("health", "--store-only")

    dropped = Ship(add_order()).dispatch()
    db.session.rollback()
    add_order(note="")
    handles = [Award().dispatch(), Solo().dispatch(), Solo().dispatch()]
    db.session.commit()
    states = [handle.state for handle in [dropped, *handles]]
    assert states == ["dropped", "queued", "queued", "duplicate"]
    assert (site.counts(), site.tables.counts(), outbox(site).waiting(1)) == ({"queued": 2}, {}, {})

    (job,) = site.claim()
    site.attempt(job)
    assert (len(site.tables.scan("log:")), site.driver.scan("log:")) == (1, {})
    assert (site.lose(job), site.work(), notes()) == (["done"], ["done"], ["", "first: True"])
    assert (site.driver.prune_once(-60), site.tables.prune_once(-60)) == (0, 1)

    monkeypatch.setattr(Outbox, "remove", lambda *_: None)  # The dispatcher dies before this.
    Ship(add_order()).dispatch()
    db.session.commit()
    assert site.work() == ["done"]
    (entry,) = outbox(site).waiting(5).items()
    outbox(site).forward(dict([entry]))
    assert site.counts() == {}


def test_while_its_database_is_down_jobs_wait_in_an_outbox_of_their_own(make_site, tmp_path):
    down = make_site(QUEUE_DATABASE_URL=f"postgres://jobs:hunter2@127.0.0.1:{free_port()}/queue")
    Ship(add_order(id=4)).dispatch()
    db.session.commit()
    assert Say().dispatch().state == "queued"
    for command in ("migrate", "health", "doctor", "work"):
        output = Commands(down).run(command).output
        assert "check QUEUE_DATABASE_URL" in output and "hunter2" not in output

    unmoved = make_site()
    assert outbox(unmoved).waiting(5) == {}
    assert "QUEUE_DATABASE_URL set" in Commands(unmoved).run("doctor").output

    site = make_site(QUEUE_DATABASE_URL=f"sqlite:///{tmp_path}/new folder/the queue.db")
    Commands(site)("migrate")
    outbox(site).forward(outbox(site).waiting(5))
    assert (site.work(), ran) == (["done", "done"], [4, "hello"])


def test_the_checks_cover_the_apps_database_too(bare):
    settings = {"SQLALCHEMY_DATABASE_URI": "sqlite:///app.db"}
    cli = Commands(bare(db, QUEUE_DATABASE_URL="sqlite:///queue.sqlite3", **settings))
    for command in ("health", "doctor", "work"):
        assert "app.db lacks queue_jobs" in cli.run(command).output
    cli("migrate")
    assert cli("doctor") == "Found no problems.\n"


def test_without_the_outbox_a_job_is_stored_after_the_commit(make_site, tmp_path):
    site = make_site(QUEUE_DATABASE_URL=f"sqlite:///{tmp_path}/queue.db", QUEUE_OUTBOX=False)
    Commands(site)("migrate")
    Ship(add_order()).dispatch()
    assert (site.counts(), site.runtime.connections.get().has_outbox) == ({}, False)
    db.session.commit()
    assert (site.work(), notes()) == (["done"], ["shipped"])


def test_the_url_of_the_apps_own_database_changes_nothing(make_site, site_store):
    site = make_site(QUEUE_DATABASE_URL=site_store("sqlite").database_url)
    assert site.driver is site.tables


def test_jobs_that_stay_in_the_apps_database_are_reported(make_site, tmp_path):
    before = make_site()
    Say().dispatch()
    cli = Commands(make_site(QUEUE_DATABASE_URL=f"sqlite:///{tmp_path}/queue.db"))
    for command in ("migrate", "doctor"):
        assert "still holds 1 queued job" in cli.run(command).output
    before.work()
    assert cli("doctor") == "Found no problems.\n"


def test_another_name_for_the_apps_database_strands_nothing(make_site, site_store):
    url = f"{site_store('postgresql').database_url}?options=-c%20timezone%3DUTC"
    site = make_site("postgresql", QUEUE_DATABASE_URL=url)
    Ship(add_order()).dispatch()
    db.session.commit()
    assert site.driver is not site.tables and "still holds" not in Commands(site)("migrate")
    assert site.work() == ["done"]


def test_an_app_with_a_database_gets_no_local_file_and_its_old_jobs_are_seen(
    bare, tmp_path, caplog
):
    has_database = {"SQLALCHEMY_DATABASE_URI": "sqlite:///app.db"}
    with pytest.raises(ConfigurationError, match=r"Queueing\(app, db\).* QUEUE_DATABASE_URL.$"):
        bare(**has_database)
    assert not (tmp_path / "instance").exists()

    with (first := bare()).app.app_context():
        Boom().dispatch()
        first.work()
        Say().dispatch(), Say().dispatch(delay=60)
    with pytest.raises(ConfigurationError, match=r"kept in .*queue\.sqlite3"):
        bare(**has_database)
    for site in (
        bare(QUEUE_CONNECTION="sync", **has_database),
        bare(QUEUE_DATABASE_URL="sqlite:///shared.db", **has_database),
        bare(db, **has_database),
    ):
        for command in ("migrate", "doctor"):
            output = Commands(site).run(command).stdout
            assert "still holds 1 queued job, 1 delayed job, 1 failed job" in output
    assert caplog.text.count("still holds") == 2  # by each app that has opened its new store

    former = bare(
        db, QUEUE_DATABASE_URL="sqlite:///queue.sqlite3", QUEUE_OUTBOX=False, **has_database
    )
    assert former.hurry() == ["done", "done"]
    former.admin.forget(former.admin.ids("failed"))
    assert Commands(site)("doctor") == "Found no problems.\n"


def test_apps_without_a_database_share_a_queue(bare, tmp_path):
    web, worker = (bare(QUEUE_DATABASE_URL="sqlite:///shared.db") for _ in range(2))
    assert str(tmp_path / "instance/shared.db") in Commands(web)("migrate")
    with web.app.app_context():
        Say().dispatch()
    assert worker.work() == ["done"]
    assert not (tmp_path / "instance/queue.sqlite3").exists()


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("postgres://u:p@db/q?sslmode=require", "postgresql+psycopg://u:p@db/q?sslmode=require"),
        ("PostgreSQL+psycopg2://u:a b@db/q", "postgresql+psycopg2://u:a b@db/q"),
        ("postgresql://u@corp:p@db/q", "postgresql+psycopg://u%40corp:p@db/q"),
        ("mysql://u:p@db/q?reconnect=true", "mysql+pymysql://u:p@db/q?charset=utf8mb4"),
        (sa.make_url("mariadb://u:p@db/q"), "mariadb+pymysql://u:p@db/q?charset=utf8mb4"),
    ],
)
def test_urls_are_taken_as_hosts_write_them(written, meant):
    assert Settings.read({"QUEUE_DATABASE_URL": written}).database_url == sa.make_url(meant)


@pytest.mark.parametrize(
    ("url", "fix"),
    [
        ("user:hunter2@db/queue", "must look like"),
        ("postgres://user:hunter2/queue", "must look like"),
        ("postgres://user:a@hunter2@db/queue", "%40"),
        ("postgres://user:a@hunter2?b@db/queue", "%40"),
        ("redis://:hunter2@cache", "must start with"),
        ("postgresql+nothing://user:hunter2@db/queue", "postgresql://"),
        ("postgresql+psycopg_async://user:hunter2@db/queue", "postgresql://"),
        ("mysql+cymysql://user:hunter2@db/queue", r"flask-queueing\[mysql\]"),
        ("mysql://user:hunter2@db/queue?ssl-mode=REQUIRED", "ssl_ca"),
        ("sqlite://", "path of a file"),
        ("sqlite://queue.db", "path of a file"),
    ],
)
def test_a_wrong_url_stops_the_start_with_its_fix_and_without_its_password(bare, url, fix):
    with pytest.raises(ConfigurationError, match=f"QUEUE_DATABASE_URL.*{fix}") as caught:
        bare(QUEUE_DATABASE_URL=url)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))
