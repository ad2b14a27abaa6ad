from datetime import UTC, datetime, timedelta

import pytest
from flask import Flask, has_request_context

from flask_queueing import Chain, Job, Queueing, once
from flask_queueing.errors import ConfigurationError, DispatchError, JobFailed, QueueError
from tests.support.site import (
    Boom,
    Say,
    Ship,
    Site,
    Solo,
    add_order,
    db,
    everywhere,
    notes,
    on,
    ran,
    saved_order,
)

pytest_plugins = ["tests.support.site_fixtures"]


class Mail(Say):
    queue = "mail"
    delay = timedelta(minutes=10)


@everywhere
def test_queue_and_delay_come_from_the_call_and_then_from_the_class(site):
    now = datetime.now(UTC)
    for options, queue, seconds in [
        ({}, "mail", 600),
        ({"queue": " reports ", "delay": 300}, "reports", 300),
        ({"delay": timedelta(hours=1)}, "mail", 3600),
        ({"delay": now + timedelta(days=1)}, "mail", 86400),
        ({"delay": now - timedelta(days=1)}, "mail", 0),
        ({"delay": 0}, "mail", 0),
    ]:
        handle = Mail().dispatch(**options)
        job = site.queue.find(handle.id)
        assert (job.name, job.queue) == ("Mail", queue)
        assert job.state == handle.state == ("delayed" if seconds else "queued")
        assert (job.due_at - now).total_seconds() == pytest.approx(seconds, abs=60)
    assert site.work() == ["done", "done"]
    assert (handle.state, site.queue.find(handle.id)) == ("done", None)


def test_a_wrong_dispatch_is_refused_at_the_call(site):
    add_order()
    for options, reason in [
        ({"delay": datetime(2030, 1, 1)}, "delay is wrong: the datetime has no time zone"),
        ({"delay": -1}, "delay is wrong"),
        ({"delay": float("nan")}, "delay is wrong"),
        ({"queue": "a,b"}, "not a queue name"),
        ({"queue": ""}, "not a queue name"),
        ({"connection": "sqs"}, "use one of database, redis, sync"),
    ]:
        with pytest.raises(DispatchError, match=reason):
            Say().dispatch(**options)
    with pytest.raises(DispatchError, match="QUEUE_MAX_PAYLOAD"):
        Say("x" * 2**20).dispatch()
    db.session.commit()
    assert (site.counts(), notes()) == ({}, [""])


@on("redis")
def test_one_commit_serves_every_connection(site):
    class Local(Say):
        connection = "database"

    add_order()
    handles = [Say().dispatch(), Local().dispatch(), Local("now").dispatch(connection=" Sync")]
    db.session.commit()
    assert [handle.connection for handle in handles] == ["redis", "database", "sync"]
    assert [handle.state for handle in handles] == ["queued", "queued", "done"]
    assert site.queue.find(handles[1].id) is None
    assert site.queue.find(handles[1].id, "database").name == "Local"
    assert ran == ["now"]


def test_the_redis_connection_names_its_missing_setting(site):
    with pytest.raises(ConfigurationError, match="QUEUE_REDIS_URL"):
        Say().dispatch(connection="redis")


@everywhere
def test_dispatch_many_stores_jobs_while_it_still_reads_them(site):
    def jobs():
        yield from map(Say, range(1000))
        assert site.counts() == {"queued": 1000}
        yield from (Solo(), Solo(), Chain(Say(), Say()))

    assert site.queue.dispatch_many(jobs()) == 1003
    assert site.queue.dispatch_many([]) == 0
    assert site.counts() == {"queued": 1002}
    site.step(), site.step()
    assert ran == [0, 1]


@everywhere
def test_dispatch_many_joins_the_transaction(site):
    for end in (db.session.rollback, db.session.commit):
        site.queue.dispatch_many(Ship(add_order(id=number)) for number in (1, 2, 3))
        assert site.counts() == {}
        end()
    site.work()
    assert ran == [1, 2, 3]


def test_dispatch_many_names_what_is_not_a_job(site):
    with pytest.raises(DispatchError, match="A str cannot be queued"):
        site.queue.dispatch_many([Say(), "job"])


def test_dispatch_sync_returns_the_result_through_the_codec(site):
    class Echo(Job):
        value: object

        def handle(self):
            return self.value, self.attempt

    assert Echo({1: (2,)}).dispatch_sync() == ({1: (2,)}, 1)
    with pytest.raises(DispatchError, match=r"Echo\.value"):
        Echo(object()).dispatch_sync()
    assert site.counts() == {}


def test_dispatch_sync_commits_unless_the_caller_has_writes_of_its_own(site):
    Ship(saved_order()).dispatch_sync()
    assert notes() == ["shipped"]
    Ship(order := add_order()).dispatch_sync()
    assert (order.note, notes()) == ("shipped", ["shipped"])


def test_dispatch_sync_raises_and_never_rolls_back_the_callers_writes(site):
    class Quit(Job):
        how: str

        def handle(self):
            add_order(note="the job's")
            getattr(self, self.how)()

    with pytest.raises(JobFailed):
        Quit("fail").dispatch_sync()
    add_order(note="the caller's")
    with pytest.raises(RuntimeError, match="It broke"):
        Boom().dispatch_sync()
    db.session.commit()
    assert (notes(), site.counts()) == (["the caller's"], {})
    with pytest.raises(QueueError, match=r"Quit called release\(\)"):
        Quit("release").dispatch_sync()


def test_the_sync_connection_runs_jobs_at_the_commit_as_a_worker_would(make_site):
    class Flaky(Job):
        def handle(self):
            ran.append((self.attempt, has_request_context()))
            raise KeyError

        def failed(self, error):
            Say(type(error).__name__).dispatch(delay=3600)

    site = make_site(QUEUE_CONNECTION="sync")
    with site.app.test_request_context():
        with db.session.begin():
            shipped, flaky = Ship(add_order(id=5)).dispatch(), Flaky().dispatch()
            assert ran == []
        assert ran == [5, (1, False), (2, False), (3, False), "KeyError"]
    assert (shipped.state, flaky.state, notes()) == ("done", "failed", ["shipped"])


def test_without_a_database_the_queue_makes_its_own_file_on_first_use(tmp_path, request):
    site = Site({}, db=None, instance_path=str(tmp_path / "instance"))
    request.addfinalizer(site.close)
    ran.clear()
    assert not (tmp_path / "instance").exists()
    with site.app.app_context():
        handles = [Solo().dispatch(after_commit=True), Solo().dispatch()]
        assert [handle.state for handle in handles] == ["queued", "duplicate"]
        with pytest.raises(ConfigurationError, match=r"Queueing\(app, db\)"):
            once("key")
    assert (tmp_path / "instance/queue.sqlite3").exists()
    assert (site.work(), ran) == (["done"], ["hello"])


def test_two_apps_in_one_process_share_nothing(make_site):
    first, second = make_site("sqlite"), make_site("postgresql")
    second.queue.middleware(lambda job, call_next: ran.append("second's middleware"))
    add_order()
    Solo().dispatch()
    with first.app.app_context():
        assert Solo().dispatch().state == "queued"
    assert (first.counts(), second.counts()) == ({"queued": 1}, {})
    db.session.commit()
    first.work(), second.work()
    assert ran == ["hello", "second's middleware"]


def test_one_extension_object_serves_each_app_of_a_factory():
    queue, apps = Queueing(), [Flask(__name__), Flask(__name__)]
    for app in apps:
        app.config.update(QUEUE_CONNECTION="sync", QUEUE_DISCOVER=[])
        queue.init_app(app)
    with apps[0].app_context():
        job_id = Boom("never mended").dispatch().id
        assert queue.find(job_id).state == "failed"
    with apps[1].app_context():
        assert queue.find(job_id) is None


def test_wrong_wiring_names_the_fix():
    with pytest.raises(ConfigurationError, match=r"app\.app_context"):
        Say().dispatch()
    with Flask(__name__).app_context(), pytest.raises(ConfigurationError, match="init_app"):
        Say().dispatch()
    with pytest.raises(ConfigurationError, match=r"Queueing\(db=db\)"):
        Queueing(db)
    with pytest.raises(ConfigurationError, match=r"db\.init_app\(app\) before"):
        Queueing(Flask(__name__), db)
