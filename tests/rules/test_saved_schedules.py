"""Schedules that are saved, changed and removed while the app runs."""

import time
from datetime import UTC, datetime, timedelta, timezone
from itertools import count
from unittest import mock

import pytest
from msgspec.structs import replace

from flask_queueing import Batch, Chain, Job
from flask_queueing.app.schedule_drafts import RemovalDraft, ScheduleDraft
from flask_queueing.dispatch.saved_schedules import fire_saved
from flask_queueing.drivers.base import Transaction
from flask_queueing.errors import ConfigurationError, DispatchError
from flask_queueing.rules.enqueueing import enqueue
from flask_queueing.rules.saved_schedules import SAVED, DueEntry, ScheduleRecord, upcoming
from flask_queueing.rules.schedule_clock import was_clock_far_ahead
from tests.support.site import (
    Boom,
    Say,
    Ship,
    Solo,
    add_order,
    at_once,
    db,
    everywhere,
    on,
    ran,
    saved_order,
)

pytest_plugins = ["tests.support.site_fixtures"]

YEAR = 366 * 86400


def save(site, name, job, **rule):
    site.queue.save_schedule(name, job, **rule or {"cron": "@yearly"})
    db.session.commit()


def make_due(site, name):
    """As if no worker had run for three years."""

    def work(tx):
        record = tx.get(SAVED + name, ScheduleRecord)
        tx.delete(DueEntry(record.next_slot, name).key)
        tx.put(SAVED + name, replace(record, next_slot=tx.now - 3 * YEAR))
        tx.put(DueEntry(tx.now - 3 * YEAR, name).key, True)

    site.driver.transact(work)


def run_slot(site, name):
    make_due(site, name)
    fire_saved(site.runtime, site.driver)
    return site.work()


def names(site):
    listed = [each.name for each in site.queue.saved_schedules()]
    assert sorted(entry.name for entry in upcoming(site.driver, 100)) == listed
    return listed


@everywhere
def test_a_schedule_is_saved_changed_and_removed_with_the_transaction(site):
    queue = site.queue
    queue.save_schedule("report", Say(), every=60)
    db.session.rollback()
    assert names(site) == []

    queue.save_schedule("report", Ship(add_order(id=7)), cron="0 9 1 1 *", timezone="asia/tokyo")
    assert queue.find_schedule("report") is None
    db.session.commit()
    found = queue.find_schedule("report")
    assert (found.title, found.rule) == ("Ship Order:7", "0 9 1 1 * (Asia/Tokyo)")
    assert (found.next_run.hour, found.last_run, site.counts()) == (9, None, {})
    assert (run_slot(site, "report"), ran) == (["done"], [7])

    queue.remove_schedule("report")
    db.session.rollback()
    save(site, "report", Say("changed"), every=YEAR)
    run_slot(site, "report")
    assert (names(site), ran) == (["report"], [7, "changed"])
    assert queue.find_schedule("report").last_run is not None

    queue.remove_schedule("report")
    queue.remove_schedule("never saved")
    db.session.commit()
    assert (names(site), queue.find_schedule("report")) == ([], None)


@everywhere
def test_many_workers_make_one_run_of_all_the_missed_slots(site):
    for number in range(5):
        save(site, f"report:{number}", Say(number))
        make_due(site, f"report:{number}")
    at_once(4, lambda _: fire_saved(site.runtime, site.driver))
    site.work()
    assert sorted(ran) == [0, 1, 2, 3, 4]
    assert len(names(site)) == 5
    assert site.queue.find_schedule("report:0").next_run > datetime.now(UTC)


def test_what_happens_to_its_runs_does_not_end_it(site):
    save(site, "report", Boom())
    assert run_slot(site, "report") == ["failed"]
    for end in lambda: site.admin.cancel(site.admin.ids("queued")), site.admin.clear:
        make_due(site, "report")
        fire_saved(site.runtime, site.driver)
        assert end()
    ran.append("boom")
    site.admin.retry(site.admin.ids("failed"))
    assert run_slot(site, "report") == ["done", "done"]


@pytest.mark.parametrize("wrap", [lambda job: job, Chain, lambda job: Batch([job])])
def test_it_is_removed_once_its_model_is_gone(site, caplog, wrap):
    save(site, "report", wrap(Ship(order := saved_order())))
    db.session.delete(order)
    db.session.commit()
    assert (run_slot(site, "report"), names(site)) == (["failed"], [])
    assert "Removed the schedule 'report'" in caplog.text


def test_a_missing_model_that_is_not_its_own_does_not_remove_it(site):
    class Spread(Job):
        def handle(self):
            self.add_to_batch([Ship(saved_order(id=2))])

    save(site, "changed", Ship(saved_order(id=1)))
    save(site, "spreads", Batch([Spread()]))
    make_due(site, "spreads")
    fire_saved(site.runtime, site.driver)
    site.step()
    make_due(site, "changed")
    fire_saved(site.runtime, site.driver)
    db.session.execute(db.metadata.tables["order"].delete())
    save(site, "changed", Say())
    assert (site.work(), names(site)) == (["failed", "failed"], ["changed", "spreads"])


@everywhere
def test_the_later_change_wins_in_whichever_order_they_arrive(site):
    def change(name, job):
        return ScheduleDraft(site.runtime, name, job, None, "UTC", YEAR).build()

    changes = [change("a", Say("early")), change("a", Say("late"))]
    changes += [change("b", Say()), RemovalDraft("b").build()]
    for each in reversed(changes):
        enqueue(site.driver, [each])
    run_slot(site, "a")
    assert (names(site), ran) == (["a"], ["late"])

    site.queue.remove_schedule("a")
    site.queue.save_schedule("a", Say(), every=60)
    site.queue.save_schedule("b", Say(), every=60)
    site.queue.remove_schedule("b")
    add_order()
    db.session.commit()
    assert names(site) == ["a"]


def test_saving_it_again_keeps_a_slot_that_is_overdue(site):
    save(site, "report", Say("old"))
    make_due(site, "report")
    save(site, "report", Say("new"))
    fire_saved(site.runtime, site.driver)
    site.work()
    assert ran == ["new"]


@on("sqlite", "redis")
def test_a_change_that_an_old_worker_has_queued_as_a_job_is_applied(site):
    site.driver.push([ScheduleDraft(site.runtime, "a", Say(), None, "UTC", 60).build()])
    assert (site.work(), names(site)) == (["done"], ["a"])


def test_each_run_has_its_own_ids_deadline_and_unique_check(site):
    flow = Chain(Say(1), Batch([Say(2).using(expires=3600)], then=Say(3)))
    save(site, "flow", flow)
    run_slot(site, "flow")
    later = time.time() + 7200
    with (
        mock.patch("flask_queueing.rules.saved_schedules.new_id", ids_from(later)),
        mock.patch.object(site.driver, "clock", lambda: later),
    ):
        run_slot(site, "flow")
    assert (ran, len(site.admin.batches())) == ([1, 2, 3] * 2, 2)

    save(site, "solo", Solo())
    Solo().dispatch()
    assert run_slot(site, "solo") == ["done"]


def ids_from(moment):
    numbers = count(int(moment * 1e6))
    return lambda: f"{next(numbers):013x}{0:011x}"


def test_a_damaged_schedule_holds_up_no_other(site, caplog):
    for name in "a", "b":
        save(site, name, Say(name))
        make_due(site, name)
    site.driver.transact(lambda tx: tx.put(SAVED + "a", "nonsense"))
    fire_saved(site.runtime, site.driver)
    fire_saved(site.runtime, site.driver)
    site.work()
    assert (ran, caplog.text.count("cannot be read")) == (["b"], 1)
    save(site, "a", Say())
    assert site.queue.find_schedule("a")


def test_it_moves_with_its_job_to_another_store(make_site):
    class Elsewhere(Say):
        connection = "database"

    site = make_site("redis")
    save(site, "report", Say())
    save(site, "report", Elsewhere())
    assert (names(site), site.queue.find_schedule("report").connection) == ([], "database")


def test_under_the_fake_it_runs_only_when_asked(site, fake):
    save(site, "report", Ship(saved_order(id=7)), every=0.001)
    assert fake.drain() == 0
    fake.assert_nothing_dispatched()
    site.queue.find_schedule("report").run_now()
    assert (fake.drain(), ran) == (1, [7])


@everywhere
def test_they_are_listed_by_the_start_of_their_names(site):
    for name in "user:1:b", "user:1:a", "user:12:a", "User:1:a", "س" * 128:
        site.queue.save_schedule(name, Say(), every=60)
    db.session.commit()
    listed = site.queue.saved_schedules
    assert [each.name for each in listed("user:1:")] == ["user:1:a", "user:1:b"]
    assert [each.name for each in listed("user:", limit=1, offset=1)] == ["user:1:a"]
    assert (len(listed()), run_slot(site, "س" * 128)[0]) == (5, "done")
    assert (listed("\0"), site.queue.find_schedule("\0")) == ([], None)


def test_mistakes_are_refused_at_once(site):
    hourly = {"every": 3600}
    for name, job, rule, message in [
        ("", Say(), hourly, "name comes first"),
        (Say(), "report", hourly, "name comes first"),
        ("x" * 129, Say(), hourly, "up to 128 characters"),
        ("a", Say, hourly, "cannot be queued"),
        ("a", Say(), {}, "either cron= or every="),
        ("a", Say(), {"every": 0}, "more than 0"),
        ("a", Say(), {"cron": "Mondays"}, "looks like"),
        ("a", Say(), {"cron": "@daily", "timezone": "Mars"}, "not a time zone"),
        ("a", Say(), {"cron": "@daily", "timezone": timezone(timedelta(hours=1))}, "time zone"),
        ("a", Chain(Say().using(expires=datetime.now(UTC))), hourly, "Give a duration"),
        ("a", Say().using(connection="sync"), hourly, "connection sync"),
    ]:
        with pytest.raises(DispatchError, match=message):
            site.queue.save_schedule(name, job, **rule)


def test_a_schedule_that_comes_after_start_up_is_pointed_here(site):
    site.app.test_client().get("/")
    with pytest.raises(ConfigurationError, match=r"use queue\.save_schedule\("):
        site.queue.schedule(Say(), every=60)


def test_only_its_runs_are_announced_as_queued(site, heard):
    save(site, "report", Say())
    run_slot(site, "report")
    assert [details["job"].name for name, details in heard if name == "job_queued"] == ["Say"]


@on("sqlite", "redis")
@pytest.mark.parametrize("is_saved_meanwhile", [False, True])
def test_they_start_afresh_after_the_stores_clock_was_far_ahead(site, is_saved_meanwhile):
    save(site, "yearly", Say("yearly"))
    if not is_saved_meanwhile:
        save(site, "hourly", Say("hourly"), every=3600)
    yearly, ahead = site.queue.find_schedule("yearly").next_run, time.time() + 2 * 86400
    with (
        mock.patch.object(Transaction, "now", ahead),
        mock.patch.object(site.driver, "now", lambda: ahead),
    ):
        if is_saved_meanwhile:
            save(site, "hourly", Say("hourly"), every=3600)
            save(site, "hourly", Say("hourly"), every=1800)
        else:
            fire_saved(site.runtime, site.driver)
    assert site.queue.find_schedule("hourly").next_run.timestamp() > ahead
    counts = site.counts()

    fire_saved(site.runtime, site.driver)
    hourly = site.queue.find_schedule("hourly")
    assert hourly.next_run.timestamp() <= time.time() + 3600 and hourly.last_run is None
    assert site.queue.find_schedule("yearly").next_run == yearly
    assert (names(site), site.counts()) == (["hourly", "yearly"], counts)
    assert not was_clock_far_ahead(site.driver, site.driver.now())


def test_the_readings_of_the_clock_do_not_pile_up(site):
    for _ in range(5):
        save(site, "report", Say())
    run_slot(site, "report")
    assert len(site.driver.scan("schedule-clock:")) == 2
