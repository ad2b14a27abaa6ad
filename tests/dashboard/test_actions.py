from flask_queueing import Batch
from flask_queueing.dashboard import actions
from tests.cli.helpers import fail
from tests.support.site import Boom, Say, everywhere, ran
from tests.support.waiting import wait_for

pytest_plugins = ["tests.support.site_fixtures"]


@everywhere
def test_failures_are_retried_one_at_a_time_by_group_or_all(site, user):
    site.queue.dispatch_many([Boom(), Boom()])
    one, *_ = fail(site, "a", "b", "c", "latest")
    page = user.get("/failures")
    assert page.rows[0].startswith("Raise ValueError latest 4 ")
    assert page.rows[1].startswith("Boom RuntimeError It broke. 2 ")

    group = user.follow(page.link("Raise"))
    assert len(group.rows) == 4
    assert len(user.press(group, "Retry", one).rows) == 3
    assert "Nothing was retried" in user.press(group, "Retry", one).text
    assert site.counts() == {"queued": 1, "failed": 5}
    assert "Queued 2 jobs again." in user.press(page, "Retry", "Boom|RuntimeError").text
    assert {job.name for job in site.jobs("failed")} == {"Raise"}
    assert "Nothing has failed" in user.press(page, "Retry all").text
    assert site.counts() == {"queued": 6}


@everywhere
def test_failures_are_deleted_one_at_a_time_by_group_or_all(site, user):
    site.queue.dispatch_many([Boom(), Boom()])
    one, *others = fail(site, "a", "b", "c")
    Say().dispatch()
    after = user.press(user.get(f"/jobs/{one}"), "Yes, delete")
    assert (after.status, "Deleted 1 job." in after.text) == (200, True)
    user.press(user.get("/failures"), "Yes, delete", "Boom|RuntimeError")
    assert sorted(site.admin.ids("failed")) == others
    assert "Deleted 2 jobs." in user.press(user.get("/failures"), "Yes, delete all").text
    assert site.counts() == {"queued": 1}


def test_more_failures_than_one_request_can_take_are_done_oldest_first(site, user, monkeypatch):
    monkeypatch.setattr(actions, "_PATIENCE", -1)
    monkeypatch.setattr(actions, "_AT_ONCE", 2)
    *_, latest = fail(site, "a", "b", "c")
    assert (
        "Queued 2 jobs again. That leaves 1" in user.press(user.get("/failures"), "Retry all").text
    )
    assert site.admin.ids("failed") == [latest]


def test_a_form_with_no_target_does_not_mean_all(site, user):
    fail(site)
    address, fields = user.get("/failures").form("Yes, delete all")
    assert user.client.post(address, data=fields | {"target": " "}).status_code == 400
    assert site.counts() == {"failed": 1}


@everywhere
def test_a_delayed_job_is_run_now_or_cancelled(site, user):
    first, second = (Say(word).dispatch(delay=600).id for word in ("first", "second"))
    page = user.get("/jobs", state="delayed")
    user.press(page, "Run now", first)
    user.press(page, "Yes, cancel", second)
    site.hurry()
    assert ran == ["first"]
    assert site.queue.find(second).state == "cancelled"
    assert "It had already ended." in user.press(page, "Yes, cancel", first).text


def test_a_queue_shows_its_depth_and_is_paused_and_resumed(site, user):
    for queue in ("default", "Emails", "Emails"):
        Say().dispatch(queue=queue)
    page = user.press(user.get("/queues"), "Pause", "Emails")
    assert page.rows[0].startswith("Emails paused 2 0 0 0")
    assert len(page.rows) == 2
    assert site.admin.control().paused == {"emails"}
    assert "Paused: emails." in user.get("/").text
    user.press(page, "Resume", "Emails")
    assert not site.admin.control().paused
    page = user.press(page, "Pause all")
    assert all(" paused " in row for row in page.rows)
    user.press(page, "Resume all")
    assert not site.admin.control().paused


def test_a_batch_shows_its_progress_and_is_retried_or_cancelled(site, user):
    batch = Batch([Say(), Boom(), Say()], name="Import", allow_failures=True).dispatch()
    site.step()
    site.step()
    assert "running 2 of 3 1 1 0" in user.get("/batches").rows[0]
    page = user.follow(user.get(f"/jobs/{site.admin.ids('failed')[0]}").link(batch.id))
    assert [row.split()[-1] for row in page.rows] == ["done", "failed", "waiting"]
    assert "Progress 1 of 3" in user.press(page, "Retry failed").text
    user.press(page, "Yes, cancel")
    assert site.queue.find_batch(batch.id).state == "cancelled"


@everywhere
def test_a_group_button_spares_what_has_failed_since_the_page_was_made(site, user):
    again, _ = fail(site, "a", "b")
    page = user.get("/failures")
    shown_at = site.driver.now()
    wait_for(lambda: site.driver.now() > shown_at)
    site.admin.retry([again])
    (later,) = fail(site, "later")
    assert "Deleted 1 job." in user.press(page, "Yes, delete all").text
    assert "Nothing was retried" in user.press(page, "Retry").text
    assert sorted(site.admin.ids("failed")) == [again, later]
