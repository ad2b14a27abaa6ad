"""What is particular to apps on Flask-SQLAlchemy-Lite and on plain SQLAlchemy."""

import asyncio
import contextvars
import threading
from contextlib import ExitStack
from types import SimpleNamespace

import flask_sqlalchemy
import flask_sqlalchemy_lite
import greenlet
import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from flask import Flask, request
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, scoped_session, sessionmaker

from flask_queueing import Job, Queueing, once, step
from flask_queueing.app.runtime import EXTENSION
from flask_queueing.attempts.attempt import Attempt
from flask_queueing.errors import ConfigurationError
from flask_queueing.jobs.options import Defaults
from tests.cli.helpers import Commands
from tests.support.site import Site

code = {}  # What `Stamp` does.


class Base(DeclarativeBase):
    pass


class AuditBase(DeclarativeBase):
    pass


class Parcel(Base):
    __tablename__ = "parcels"
    id: Mapped[int] = mapped_column(primary_key=True)
    stamps: Mapped[int] = mapped_column(default=0)


class Trail(AuditBase):
    __tablename__ = "trails"
    id: Mapped[int] = mapped_column(primary_key=True)
    stamps: Mapped[int] = mapped_column(default=0)


class Stamp(Job):
    item: Parcel | Trail

    tries = 1

    def handle(self):
        self.item.stamps += 1
        code.get("handle", lambda job: None)(self)


class Wired(Site):
    """A `Site` around an app that a test has wired up itself."""

    def __init__(self, app, queue, session):
        self.app, self.queue, self.session, self.db = app, queue, session, None
        self.runtime, self.defaults = app.extensions[EXTENSION], Defaults()
        self.cli = Commands(self)


@pytest.fixture
def build(tmp_path):
    code.clear()
    with ExitStack() as stack:

        def new_app(**settings):
            app = Flask(__name__, instance_path=str(tmp_path))
            app.config.update(QUEUE_DISCOVER=[], **settings)
            return app

        def engine(name="main"):
            made = sa.create_engine(f"sqlite:///{tmp_path / name}")
            stack.callback(made.dispose)
            Base.metadata.create_all(made, [Parcel.__table__])
            return made

        def finish(app, queue, session, migrate=True):
            site = Wired(app, queue, session)
            stack.callback(site.close)
            if migrate:
                site.cli("migrate")
            return site

        def plain(factory=None, scope=None, models=Base, teardown=True, migrate=True, **settings):
            app, sessions = new_app(**settings), scoped_session(factory or sessionmaker(), scope)
            if factory is None:
                sessions.session_factory.configure(bind=engine())
            if teardown:
                app.teardown_appcontext(lambda _: sessions.remove())
            if scope is None:
                stack.callback(sessions.remove)
            return finish(app, Queueing(app, session=sessions, models=models), sessions, migrate)

        def lite(models=Base, **settings):
            urls = {"default": str(engine().url), "audit": f"sqlite:///{tmp_path / 'audit'}"}
            app, queue = new_app(SQLALCHEMY_ENGINES=urls, **settings), Queueing()
            options = {"binds": {AuditBase: "audit"}}
            db = flask_sqlalchemy_lite.SQLAlchemy(app, session_options=options)
            queue.init_app(app, db, models=models)
            with app.app_context():
                for each in db.engines.values():
                    stack.callback(each.dispose)
                AuditBase.metadata.create_all(db.get_engine("audit"))
            site = finish(app, queue, lambda: db.session)
            site.lite = db
            return site

        yield SimpleNamespace(app=new_app, engine=engine, plain=plain, lite=lite)


in_both_styles = pytest.mark.parametrize("kind", ["lite", "plain"])


def send(site, model=Parcel, **options):
    site.session().add(item := model())
    handle = Stamp(item).dispatch(**options)
    assert handle.state == "pending"
    site.session().commit()
    return item, handle


def stamps(site, model=Parcel):
    site.session().rollback()
    return site.session().scalars(sa.select(model.stamps).order_by(model.id)).all()


@pytest.mark.parametrize("teardown", [True, False])
@pytest.mark.parametrize("scope", [None, threading.get_ident])
def test_a_job_in_the_callers_thread_has_its_own_session_and_leaves_the_callers(
    build, scope, teardown
):
    site, seen = build.plain(scope=scope, teardown=teardown), []
    code["handle"] = lambda job: seen.append((site.session(), job.item))
    with site.app.app_context():
        mine = site.session()
        first, _ = send(site, connection="sync")
        with site.queue.fake() as fake:
            second, _ = send(site)
            fake.drain()
        assert site.session() is mine and first in mine
        assert (first.stamps, second.stamps) == (1, 1)
        assert len({mine, *(session for session, _ in seen)}) == 3
        assert all(sa.inspect(item).detached for _, item in seen)

        Stamp(first).dispatch_sync()
        assert seen[-1] == (mine, first)
        site.session.remove()


@in_both_styles
def test_attempts_that_share_a_thread_and_its_event_loop_share_no_session(build, kind, caplog):
    site, sessions = getattr(build, kind)(), []

    def handle(job):
        sessions.append(site.session())
        greenlet.getcurrent().parent.switch()
        assert job.item in site.session()
        assert job.item.id == 2, "The first one fails."

    async def interleave(jobs):
        lanes = [greenlet.greenlet(Attempt(site.setup, job).run) for job in jobs]
        for lane in lanes:
            lane.gr_context = contextvars.Context()
            lane.switch()
        return [lane.switch().kind for lane in lanes]

    code["handle"] = handle
    with site.app.app_context():
        send(site), send(site)
    assert asyncio.run(interleave(site.claim(2))) == ["failed", "done"]
    assert sessions[0] is not sessions[1] and "teardown" not in caplog.text
    with site.app.app_context():
        assert stamps(site) == [0, 1]


def test_a_session_whose_scope_is_the_request_works_in_jobs_and_commands(build):
    site = build.plain(scope=lambda: request._get_current_object(), teardown=False)
    with site.app.test_request_context():
        send(site)
        assert (site.work(), stamps(site)) == (["done"], [1])
        site.session.remove()


@in_both_styles
def test_steps_and_once_commit_with_the_jobs_writes(build, kind):
    site, calls = getattr(build, kind)(), []

    def add(name):
        calls.append((name, once("the only key")))
        site.session().add(Parcel(stamps=7))

    class Staged(Job):
        backoff = 0

        def handle(self):
            step.run("first", lambda: add("first"))
            step.run("second", lambda: add("second"))
            assert self.attempt > 1

    with site.app.app_context():
        Staged().dispatch()
        assert site.hurry() == ["retry", "done"]
        assert (calls, stamps(site)) == ([("first", True), ("second", False)], [7, 7])


@pytest.mark.parametrize("kind", ["lite", "bind and binds", "only binds"])
def test_a_job_commits_once_with_the_data_of_another_bind(build, kind):
    if kind == "lite":
        site = build.lite()
    else:
        main, audit = build.engine(), build.engine("audit")
        AuditBase.metadata.create_all(audit)
        site = build.plain(
            sessionmaker(binds={AuditBase: audit, Base: main})
            if kind == "only binds"
            else sessionmaker(main, binds={Trail: audit})
        )
    assert "The bind audit is up to date." in site.cli("migrate")
    assert site.tables.address.endswith("main") and "queue_records" in AuditBase.metadata.tables
    with site.app.app_context():
        trail, _ = send(site, Trail)
        (job,) = site.claim()
        site.attempt(job)
        assert (site.lose(job), stamps(site, Trail)) == (["done"], [1])

        site.session().close()
        waiting = Stamp(trail).dispatch(after_commit=True)
        assert Stamp(trail).dispatch().state == "queued"
        site.session().rollback()
        assert waiting.state == "dropped"


def test_the_queue_follows_a_session_that_is_bound_late_and_bound_again(build):
    factory = sessionmaker()
    site = build.plain(factory, migrate=False)
    assert "configure(bind=engine)" in site.cli.error("migrate")
    for name in ("first", "second"):
        factory.configure(bind=build.engine(name))
        assert name in site.cli("migrate")
        with site.app.app_context():
            send(site)
            assert (site.counts(), stamps(site)) == ({"queued": 1}, [0])


on_sqlalchemy_2_0 = pytest.mark.skipif(
    not sa.__version__.startswith("2.0."),
    reason="On SQLAlchemy 2.1, Lite's own test_isolation() lets the session commit for real.",
)


@pytest.mark.parametrize("kind", [pytest.param("lite", marks=on_sqlalchemy_2_0), "plain"])
def test_no_job_outlives_a_test_that_is_wrapped_in_a_transaction(build, kind):
    site = getattr(build, kind)()
    engine = site.tables.link.app_engine
    engine.dispose()
    # SQLAlchemy's recipe for savepoints on SQLite, which both styles ask of their users.
    sa.event.listen(engine, "connect", lambda raw, _: setattr(raw, "isolation_level", None))
    sa.event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
    with ExitStack() as stack:
        if kind == "lite":
            stack.enter_context(site.lite.test_isolation())
        else:
            connection = stack.enter_context(engine.connect())
            stack.callback(connection.begin().rollback)
            site.session.configure(bind=connection, join_transaction_mode="create_savepoint")
            stack.callback(site.session.configure, bind=engine)
        with site.app.app_context():
            send(site)
            assert (site.work(), stamps(site)) == (["done"], [1])
            send(site)
    with site.app.app_context():
        assert (site.counts(), stamps(site)) == ({}, [])


@in_both_styles
@pytest.mark.parametrize("models", [Base, Base.metadata, Base.registry, None])
def test_alembic_keeps_the_tables_or_the_app_is_told_how_to_make_it(build, kind, models):
    site = getattr(build, kind)(models=models)
    with site.tables.link.app_engine.begin() as connection:
        connection.exec_driver_sql("CREATE TABLE alembic_version (version_num TEXT)")
        if models:
            assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []
    for command in ("migrate", "doctor"):
        assert ("models=Base" in site.cli.run(command).output) is (models is None)
    with site.app.app_context():
        send(site)
        assert (site.work(), stamps(site)) == (["done"], [1])


def test_init_app_takes_flask_sqlalchemy_too(build):
    app, db = build.app(SQLALCHEMY_DATABASE_URI="sqlite://"), flask_sqlalchemy.SQLAlchemy()
    db.init_app(app)
    Queueing().init_app(app, db)
    assert "queue_jobs" in db.metadata.tables and app.extensions[EXTENSION].database


@pytest.mark.parametrize(
    ("arguments", "fix"),
    [
        ({"db": scoped_session(sessionmaker())}, "session=your_scoped_session"),
        ({"session": sessionmaker()}, "scoped_session"),
        ({"db": flask_sqlalchemy.SQLAlchemy(), "session": sessionmaker()}, "not both"),
        ({"db": flask_sqlalchemy.SQLAlchemy(), "models": Base}, "Leave out"),
        ({"db": flask_sqlalchemy_lite.SQLAlchemy()}, "db.init_app"),
        ({"session": scoped_session(sessionmaker()), "models": [Parcel]}, "base class"),
        ({"models": Base}, "Pass `db` or `session`"),
        (
            {
                "session": scoped_session(
                    sessionmaker(sa.create_engine("sqlite://", poolclass=sa.SingletonThreadPool))
                )
            },
            "StaticPool",
        ),
    ],
)
def test_a_wrong_argument_names_its_fix(build, arguments, fix):
    with pytest.raises(ConfigurationError, match=fix):
        Queueing(build.app(), **arguments)
