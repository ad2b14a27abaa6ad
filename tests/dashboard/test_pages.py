from datetime import UTC, datetime, timedelta
from decimal import Decimal
from urllib.parse import quote

import msgspec
import pytest
from redis import Redis
from rq import Queue, SimpleWorker
from rq.job import Job as RqJob
from rq.serializers import JSONSerializer

from flask_queueing import Batch, Event, Job, Listener, QueuedListener
from flask_queueing.attempts.losses import Loss, settle_losses
from flask_queueing.drivers.base import Move
from flask_queueing.format.outcomes import Cancelled
from flask_queueing.format.payload import FORMAT, Payload
from flask_queueing.format.presence import ShownJob
from tests.cli.helpers import Raise, announce_worker, fail
from tests.dashboard.helpers import PAGES, mount
from tests.monitoring.helpers import overdue, record, work_and_record
from tests.support import free_port
from tests.support.payloads import new_job
from tests.support.site import Boom, Say, Ship, Site, db, everywhere, on, saved_order

pytest_plugins = ["tests.support.site_fixtures"]

MARKUP = '<script>alert("x")</script>'


class Twice(Job):
    tries = 2
    backoff = 0

    def handle(self):
        raise (KeyError if self.attempt == 1 else OSError)(f"try {self.attempt}")


class Kept(Say):
    keep_for = 600


class Renamed(Say):
    job_name = "Send the post"


class Sealed(Say):
    encrypted = True


@everywhere
def test_every_page_loads_empty_and_with_jobs_in_every_state(site, user):
    assert {user.get(path).status for path in PAGES} == {200}
    site.queue.dispatch_many([Kept(), Boom()])
    damaged = Payload(FORMAT, "", msgspec.Raw(b"7"), typed=True)
    site.driver.push([new_job(damaged, "")])
    work_and_record(site)
    Batch([Say(), Say()]).dispatch()
    site.claim()
    site.admin.cancel([Say().dispatch(delay=600).id for _ in range(2)][:1])
    assert {user.get(path).status for path in PAGES} == {200}
    sizes = {"waiting": 1, "delayed": 1, "running": 1, "recent": 3, "failed": 2, "kept": 1}
    for tab, size in (sizes | {"cancelled": 1}).items():
        page = user.get("/jobs", state=tab)
        assert len(page.rows) == size
        for address in {v["href"] for v, _ in page.all("a") if "/jobs/" in v["href"]}:
            assert user.follow(address).status == 200


def test_the_overview_leads_with_waits_and_failures_per_queue_and_job(site, user):
    record(site.driver, 9, job="app:Mail", queue="emails", waited=600)
    record(site.driver, 1, "failed", job="app:Mail", queue="emails", waited=600)
    record(site.driver, 30, job="app:Resize")
    overdue(site, 7200)
    page = user.get("/")
    headings = [text for _, text in page.all("h2")]
    assert headings[:2] == ["Time in the queue before start", "Share of jobs that fail"]
    assert "Oldest waiting 2 h" in page.text
    assert "Share 2.5%" in page.text
    assert [row.split()[0] for row in page.rows] == ["default", "emails", "Mail", "Resize", "Say"]
    assert " 2 h " in page.rows[-1]
    for name in ("emails", "Mail"):
        week = user.follow(user.follow(page.link(name)).link("Week"))
        assert "Oldest waiting – " in week.text
        assert "Share 10%" in week.text
        assert any("failed 10%" in values["data-caption"] for values, _ in week.all("g"))


def test_a_name_with_spaces_is_not_taken_for_models(site, user):
    Renamed(saved_order(id=42)).dispatch()
    assert user.get("/").link("Send the post")
    assert user.get("/jobs").rows[0].startswith("Send the post Order:42 ")


@everywhere
def test_a_banner_names_the_queues_that_no_worker_serves(site, user):
    def banner():
        return " ".join(
            text for v, text in user.get("/events").all("p") if v.get("role") == "alert"
        )

    Say().dispatch(queue="later", delay=600)
    assert banner() == ""
    Say().dispatch(queue="emails")
    Say().dispatch(queue="reports")
    assert "waiting on emails, reports, and no worker serves them" in banner()
    announce_worker(site.driver, queues=["reports"], seen=site.driver.now() + 600)
    assert "waiting on emails, and no worker serves it" in banner()
    site.admin.pause(["emails"])
    assert banner() == ""


def test_a_worker_shows_its_job_memory_and_heartbeat(make_site):
    site = make_site(QUEUE_RETRY_AFTER=3600)
    now = site.driver.now()
    job = ShownJob("abc", "Import", "default", now - 7200, (3, 10))
    announce_worker(site.driver, jobs=[job], memory=80 * 2**20, seen=now - 600)
    (row,) = mount(site).get("/workers").rows
    assert "Import for 2 h 3 of 10" in row
    assert "80 MB" in row
    assert row.endswith("10 min ago")


def test_a_worker_that_takes_no_jobs_says_why_and_is_not_called_idle(make_site):
    site = make_site(QUEUE_RETRY_AFTER=3600)
    announce_worker(site.driver, started=1, takes_jobs=False, problem="Its <app> does not load.")
    announce_worker(site.driver, started=2, takes_jobs=False)
    announce_worker(site.driver, started=3, problem="One of its processes does not start.")
    broken, starting, limping = mount(site).get("/workers").rows
    assert "all takes no jobs Its <app> does not load." in broken
    assert "all takes no jobs It is starting or stopping." in starting
    assert "all idle One of its processes does not start." in limping


def test_a_jobs_page_has_each_attempt_with_its_traceback(site, user):
    job_id = Twice().dispatch().id
    site.work()
    page = user.get(f"/jobs/{job_id}")
    second, first = page.rows
    assert first.startswith("Attempt 1 retried KeyError: 'try 1' Traceback")
    assert second.startswith("Attempt 2 failed OSError: try 2 Traceback")


def test_arguments_read_as_plain_values_unless_they_are_encrypted(site, user):
    order = saved_order(id=42)
    values = [order, Decimal("9.50"), datetime(2030, 1, 2, tzinfo=UTC), timedelta(minutes=2), 2**70]
    text = user.get(f"/jobs/{Say([*values, {'$': 'سلام'}]).dispatch().id}").text
    assert f'"Order:42", "9.50", "2030-01-02T00:00:00+00:00", "120.0 s", "{2**70}"' in text
    assert "سلام" in text
    sealed = user.get(f"/jobs/{Sealed(['hunter2', order]).dispatch().id}")
    assert "(encrypted)" in sealed.text
    assert "hunter2" not in sealed.html


def test_a_finished_job_leaves_its_recent_attempts(site, user):
    job_id = Ship(saved_order(id=42)).dispatch().id
    work_and_record(site)
    assert user.get(f"/jobs/{job_id}").rows[0].startswith("Ship Order:42")
    assert user.get("/jobs/0123").status == 404


def test_a_job_that_has_gone_is_said_to_have_succeeded_only_if_it_has(site, user):
    def updated(page):
        return user.follow(page.all("main")[0][0]["data-address"]).text

    deleted, cleared = *fail(site), Say().dispatch(delay=600).id
    cancelled, done = Say().dispatch().id, Say().dispatch().id
    site.admin.cancel([cancelled])
    pages = {each: user.get(f"/jobs/{each}") for each in (deleted, cleared, cancelled, done)}
    site.work()
    site.admin.forget([deleted])
    site.admin.clear()
    site.driver.transact(lambda tx: tx.move(Move(tx.jobs([cancelled])[cancelled], None)))
    assert "This job succeeded" in updated(pages[done])
    assert "This job was deleted" in updated(pages[deleted])
    assert "This job was deleted" in updated(pages[cleared])
    assert "This job is not in the store" in updated(pages[cancelled])
    assert "This job is not in the store" in user.get(f"/jobs/{done}", seen=1).text


def test_an_attempt_that_was_stopped_is_in_its_jobs_history(site, user):
    Say().dispatch()
    (job,) = site.claim()
    site.admin.cancel([job.id])
    settle_losses(site.setup, [Loss(job, Cancelled(), site.driver.now(), 3)], keep_hooks=False)
    (attempt,) = user.get(f"/jobs/{job.id}").rows
    assert attempt.startswith("Attempt 1 cancelled ")


def test_the_overview_counts_the_jobs_that_wait(site, user):
    for queue in ("default", "emails", "emails"):
        Say().dispatch(queue=queue)
    page = user.get("/")
    assert "Waiting now 3 " in page.text
    assert page.rows[1].startswith("emails 2 ")
    assert "Waiting now 2 " in user.get("/", queue="emails").text


def test_what_users_wrote_stays_text(site, user):
    batch = Batch([Raise(MARKUP)], name=MARKUP).dispatch()
    work_and_record(site)
    (job,) = site.jobs("failed")
    showing = ["/failures", "/batches", f"/jobs/{job.id}", "/jobs?state=recent"]
    showing += [f"{path}={quote(MARKUP)}" for path in ("/search?q", "/?job", "/jobs?group")]
    for path in [*showing, f"/batches?q={batch.id}", f"/batches/{batch.id}"]:
        page = user.get(path)
        assert MARKUP in page.text, path
        assert MARKUP not in page.html, path


@everywhere
def test_a_mangled_address_is_no_server_error(site, user):
    Say().dispatch()
    for value in ("%00", "-1", "9" * 30, "%ff%25'", "x" * 3000):
        query = "&".join(
            f"{name}={value}" for name in ("q", "queue", "job", "span", "start", "skip")
        )
        for path in ("/", "/jobs", "/search", "/failures", "/batches"):
            assert user.get(f"{path}?{query}").status == 200
        assert user.get(f"/jobs?group={value}&did={value}&n={value}").status == 200
        assert user.get(f"/jobs/{value}").status == 404
        assert user.get(f"/batches/{value}").status == 404


def test_schedules_show_their_next_run_in_their_own_zone(site, user):
    site.queue.schedule(Say(), cron="30 2 1 1 *", timezone="Asia/Tokyo", name="New year")
    page = user.get("/schedules")
    assert "01 Jan, 02:30:00 JST" in page.rows[0]
    assert "none is running" in page.text


def test_a_scheduled_batch_shows_its_name_and_saved_schedules_are_listed(site, user):
    site.queue.schedule(Batch([Say()], name="Nightly import"), every=600)
    site.queue.save_schedule("digest:7", Say(), cron="30 2 1 1 *", timezone="Asia/Tokyo")
    db.session.commit()
    batch, saved = user.get("/schedules").rows
    assert batch.startswith("Nightly import ")
    assert saved.startswith("digest:7 Say ")
    assert saved.endswith("01 Jan, 02:30:00 JST")


class Refunded(Event):
    pass


class Ignored(Event):
    pass


class Restock(Listener):
    after_commit = True

    def handle(self, event: Refunded):
        pass


class Apologise(QueuedListener):
    queue = "emails"

    def handle(self, event: Refunded):
        pass


def test_events_are_mapped_to_their_listeners(site, user):
    site.runtime.packages = {"tests"}
    texts = [text for _, text in user.get("/events").all("section")]
    sections = {text.split()[0]: text for text in texts if text.split()[1] == __name__}
    assert "Nothing listens to it." in sections["Ignored"]
    for part in ("Restock", "after the commit", "Apologise", "queued on emails"):
        assert part in sections["Refunded"]


def test_a_large_store_is_counted_after_the_page_is_sent(site, user, monkeypatch):
    monkeypatch.setattr("flask_queueing.drivers.sql.driver._QUICK_COUNT", 2)
    site.queue.dispatch_many(Say() for _ in range(7))
    first, second = user.get("/jobs"), user.get("/jobs")
    assert "are being counted" in first.text
    assert len(first.rows) == 7
    assert "Waiting 7 " in second.text
    assert "were last counted" in second.text


@pytest.mark.parametrize("fix", ["flask queue migrate", "QUEUE_REDIS_URL"])
def test_a_store_that_cannot_be_read_gives_the_cause(fix, tmp_path, request):
    redis = {
        "QUEUE_CONNECTION": "redis",
        "QUEUE_REDIS_URL": f"redis://:pw7@127.0.0.1:{free_port()}",
    }
    settings = {"SQLALCHEMY_DATABASE_URI": f"sqlite:///{tmp_path}/empty"}
    site = Site(settings | (redis if "REDIS" in fix else {}))
    request.addfinalizer(site.close)
    user = mount(site)
    for page in map(user.get, PAGES):
        assert (page.status, fix in page.text, "pw7" in page.html) == (503, True, False)


@pytest.fixture
def redis(site):
    with Redis.from_url(site.app.config["QUEUE_REDIS_URL"]) as client:
        yield client


@on("redis")
def test_what_rqs_tools_requeue_or_delete_leaves_no_phantom_group(site, user, redis):
    requeued, deleted, _ = fail(site, "a", "b", "c")
    lonely = Boom().dispatch().id
    site.work()
    RqJob.fetch(requeued, redis, JSONSerializer).requeue()
    for job_id in (deleted, lonely):
        RqJob.fetch(job_id, redis, JSONSerializer).delete()
    assert site.admin.failure_groups() == {"failed:Raise|ValueError": 1}
    (row,) = user.get("/failures").rows
    assert row.startswith("Raise ValueError c 1 ")


@on("redis")
def test_plain_rq_jobs_and_workers_show_too(site, user, redis):
    queue = Queue("plain", connection=redis, serializer=JSONSerializer)
    failing = queue.enqueue("math.sqrt", -1)
    worker = SimpleWorker([queue], connection=redis, serializer=JSONSerializer)
    worker.register_birth()
    worker.execute_job(queue.dequeue_any([queue], None, redis, serializer=JSONSerializer)[0], queue)
    queue.enqueue("math.sqrt", 4)
    assert {user.get(path).status for path in PAGES} == {200}
    assert "rq worker" in user.get("/workers").rows[0]
    assert "math.sqrt" in user.get("/jobs").rows[0]
    assert "1 failed job in no group" in user.get("/failures").text
    assert "ValueError" in user.get(f"/jobs/{failing.id}").text
