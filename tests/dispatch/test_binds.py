"""A job goes with its data, whichever of the app's databases that is in."""

import sqlite3
from contextlib import ExitStack, closing, contextmanager

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from flask_sqlalchemy import SQLAlchemy
from sqlalchemy.orm import Mapped, mapped_column

from flask_queueing import Job
from flask_queueing.dispatch import outbox
from flask_queueing.dispatch.delivery import Delivery
from flask_queueing.dispatch.outbox import Outbox
from flask_queueing.dispatch.outbox_checks import outbox_problems
from flask_queueing.worker.upkeep import Upkeep
from tests.cli.helpers import Commands
from tests.support.site import Say, Site, Solo, ran

two = SQLAlchemy()


class Sale(two.Model):
    id: Mapped[int] = mapped_column(primary_key=True)


class Entry(two.Model):
    __bind_key__ = "audit"
    id: Mapped[int] = mapped_column(primary_key=True)


class Record(Job):
    in_both: bool = False

    def handle(self):
        ran.append("recorded")
        two.session.add_all([Entry(), Sale()] if self.in_both else [Entry()])


@pytest.fixture
def make(store, tmp_path):
    """The bind is of the store's kind, unless `audit` gives its URL."""
    ran.clear()
    with ExitStack() as stack:

        def make(audit=None, create=True):
            if audit is None and store.name in ("sqlite", "redis"):
                audit = f"sqlite:///{tmp_path / 'audit.sqlite'}"
            audit = audit or stack.enter_context(store.server.database())
            options = {"connect_args": {"timeout": 0.2}} if store.name == "sqlite" else {}
            settings = {"SQLALCHEMY_BINDS": {"audit": audit}, "SQLALCHEMY_ENGINE_OPTIONS": options}
            site = Site(store.settings | settings, two)
            stack.callback(site.close)
            stack.enter_context(site.app.app_context())
            two.create_all("__all__" if create else None)
            return site

        yield make


@contextmanager
def dying_after_the_commit():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Delivery, "deliver", lambda self, items: None)
        yield


def relay(site):
    """One round of a worker's chores."""
    for chore in Upkeep(site.setup, 1).chores:
        chore.work()


def count(model):
    with two.engines[model.metadata.info["bind_key"]].connect() as connection:
        return connection.scalar(sa.select(sa.func.count()).select_from(model))


def problems(site):
    return [found.problem for found in outbox_problems(site.runtime, [site.setup.connection.name])]


@pytest.mark.parametrize("one_url", [False, True])
def test_a_crash_after_the_commit_loses_no_job_and_repeats_no_write(make, store, one_url):
    site = make(store.database_url if one_url else None)
    # On SQLite, the app's own two connections could not both write to one file.
    cases = [False] if one_url and two.engine.name == "sqlite" else [False, True]
    for in_both in cases:
        ran.clear()
        with dying_after_the_commit():
            two.session.add_all([Entry(), Sale()] if in_both else [Entry()])
            Record(in_both).dispatch()
            two.session.commit()
        assert site.counts() == {}
        waiting = Outbox(site.setup.connection).waiting(10)
        relay(site)
        Outbox(site.setup.connection).forward(waiting)  # as by a second worker
        before, (job,) = count(Entry), site.claim(10)
        site.attempt(job)
        assert (site.lose(job), site.work()) == (["done"], [])
        assert (ran, count(Entry)) == (["recorded"], before + 1)
        assert Outbox(site.setup.connection).waiting(10) == {}
        assert set(site.delete_spent_logs()) <= {b'{"type":"closed"}'}


def test_the_dispatcher_forwards_at_the_commit_and_a_rollback_leaves_nothing(make):
    site = make()
    for end, states in [
        (two.session.rollback, ["dropped", "dropped"]),
        (two.session.commit, ["queued", "duplicate"]),
    ]:
        two.session.add(Entry())
        handles = [Solo().dispatch(), Solo().dispatch()]
        end()
        assert [handle.state for handle in handles] == states
        assert Outbox(site.setup.connection).waiting(10) == {}
    assert site.counts() == {"queued": 1}


@pytest.mark.stores("sqlite")
def test_a_locked_default_database_only_delays_the_job(make, monkeypatch):
    site = make()
    with closing(sqlite3.connect(two.engine.url.database)) as other:
        other.execute("BEGIN IMMEDIATE")
        two.session.add(Entry())
        handles = [Solo().dispatch(), Solo().dispatch()]
        two.session.commit()
    assert (handles[0].state, count(Entry), problems(site)) == ("queued", 1, [])
    monkeypatch.setattr(outbox, "time_of", lambda _: 0)
    assert "waited in the outbox of the bind audit" in problems(site)[0]
    relay(site)
    assert [handle.state for handle in handles] == ["queued", "duplicate"]
    assert (site.work(), problems(site)) == (["done"], [])


@pytest.mark.stores("sqlite", "redis")
def test_a_job_waits_for_both_commits_and_runs_if_only_one_was_made(make, monkeypatch):
    site, commits = make(), []

    def fail_the_second(connection):
        commits.append(Outbox(site.setup.connection).waiting(10))
        if len(commits) == 2:
            connection.connection.rollback()
            raise ConnectionError

    two.session.add_all([Entry(), Sale()])
    two.session.flush()
    for engine in two.engines.values():
        sa.event.listen(two.session.connection({"bind": engine}), "commit", fail_the_second)
    handle = Say().dispatch()
    with pytest.raises(ConnectionError):
        two.session.commit()
    two.session.close()
    assert (commits, count(Entry) + count(Sale), handle.state) == ([{}, {}], 1, "queued")
    monkeypatch.setattr(outbox, "_WAIT_FOR_OTHER_COMMITS", -1)
    relay(site)
    assert site.work() == ["done"]


def test_a_bind_works_before_it_is_migrated_and_migrate_gives_it_its_table(make):
    site = make(create=False)
    audit, cli = two.engines["audit"], Commands(site)
    Entry.__table__.create(audit)
    two.session.add(Entry())
    Record().dispatch()
    two.session.commit()
    relay(site)
    assert (site.work(), count(Entry)) == (["done"], 2)
    assert "The bind audit lacks queue_records" in problems(site)[0]

    assert "Created queue_records in the bind audit" in cli("migrate")
    assert "The bind audit is up to date" in cli("migrate")
    assert (problems(site), len(site.runtime.connections.all_tables())) == ([], 2)
    assert sorted(sa.inspect(audit).get_table_names()) == ["entry", "queue_records"]
    with audit.connect() as connection:
        alembic = MigrationContext.configure(connection)
        assert compare_metadata(alembic, two.metadatas["audit"]) == []


def read_only(url):
    url = sa.make_url(url)
    if url.get_backend_name() == "sqlite":
        return f"sqlite:///file:{url.database}?mode=ro&uri=true"
    if url.get_backend_name() == "postgresql":
        return url.update_query_dict({"options": "-c default_transaction_read_only=on"})
    return url.update_query_dict({"init_command": "SET SESSION TRANSACTION READ ONLY"})


@pytest.mark.stores("sqlite", "postgresql", "mariadb")
@pytest.mark.parametrize("has_our_table", [False, True], ids=["legacy", "replica"])
def test_a_read_only_bind_is_left_alone(make, has_our_table):
    audit = make(create=has_our_table) and two.engines["audit"]
    Entry.__table__.create(audit, checkfirst=True)
    site = make(read_only(audit.url))
    assert "The bind audit is read-only" in Commands(site)("migrate")
    with two.session.begin_nested():
        two.session.scalars(sa.select(Entry)).all()
        two.session.add(Sale())
        Say().dispatch()
    two.session.commit()
    relay(site)
    (job,) = site.claim()
    assert (site.lose(job), site.work(), problems(site)) == (["retry"], ["done"], [])


@pytest.mark.stores("sqlite")
def test_a_bind_that_is_down_or_of_an_unknown_kind_breaks_nothing(make, tmp_path):
    site = make(f"sqlite:///{tmp_path}/no such folder/audit.sqlite", create=False)
    assert "Skipped the bind audit" in Commands(site)("migrate")
    assert "cannot use the bind audit" in problems(site)[0]
    Say().dispatch()
    relay(site)
    assert site.work() == ["done"]

    sa.dialects.registry.register("unusual", __name__, "Unusual")
    site = make(f"unusual:///{tmp_path}/audit.sqlite")
    assert "audit" not in Commands(site)("migrate")
    two.session.add(Entry())
    Record().dispatch()
    two.session.commit()
    relay(site)
    assert (site.work(), count(Entry), problems(site)) == (["done"], 2, [])


class Unusual(sa.dialects.sqlite.dialect):
    name = "unusual"
    supports_statement_cache = True
