"""`using`, `expires`, `snooze`, `backoff` as a method, `max_debounce` and progress messages."""

import time
from datetime import UTC, datetime, timedelta
from typing import ClassVar
from unittest import mock

import pytest

from flask_queueing import Batch, Chain, Job, job, step
from flask_queueing.attempts.attempt import Attempt
from flask_queueing.errors import DefinitionError, DispatchError, JobCancelled
from flask_queueing.middleware import RateLimited, WithoutOverlapping
from tests.support import wait_for
from tests.support.site import Boom, Say, add_order, everywhere, notes, ran

pytest_plugins = ["tests.support.site_fixtures"]


def seconds_until_due(site, handle):
    return (site.queue.find(handle.id).due_at - datetime.now(UTC)).total_seconds()


def an_hour_later(site):
    return mock.patch.object(site.driver, "clock", lambda: time.time() + 3600)


@everywhere
def test_using_changes_one_dispatch_and_leaves_the_job_as_it_was(site):
    original = Boom()
    changed = original.using(queue="mail", delay="1 min").using(tries=2, backoff=0, timeout=7)
    plain, special = original.dispatch(), changed.dispatch()
    assert (changed == original, site.queue.find(special.id).queue) == (True, "mail")
    assert seconds_until_due(site, special) == pytest.approx(60, abs=30)
    site.admin.run_now([special.id])
    timeouts = {
        each.id: Attempt(site.setup, each).timeout
        for each in site.driver.jobs([plain.id, special.id]).values()
    }
    assert timeouts == {plain.id: 60, special.id: 7}
    site.work()
    assert [site.queue.find(each.id).attempts for each in (plain, special)] == [1, 2]


def test_a_job_keeps_format_1_unless_a_worker_has_to_know_of_its_options(site):
    handles = [Say().using(queue="a", delay=1).dispatch(), Say().using(keep_for=60).dispatch()]
    stored = site.driver.jobs([each.id for each in handles])
    assert [stored[each.id].read_payload().format for each in handles] == [1, 2]


def test_using_works_in_flows_and_a_members_own_beats_the_flows(site):
    @job
    def note(text):
        ran.append(text)

    members = [Say(1), Chain(note.bind(2).using(queue="own", priority=9), Say(3))]
    Batch(members, then=Say(4)).using(priority=5, delay=60).dispatch(queue="flow")
    seen = []
    for _ in range(3):
        seen += [
            (each.queue, each.priority, each.state) for each in site.jobs("delayed") + site.jobs()
        ]
        site.admin.run_now(site.admin.ids("delayed"))
        for claimed in site.claim(9) + site.claim(9):
            site.finish(claimed)
    assert seen == [
        ("flow", 5, "delayed"),
        ("own", 9, "delayed"),
        ("flow", 5, "queued"),
        ("flow", 5, "queued"),
    ]


def test_gathered_and_added_jobs_inherit_the_priority_and_the_fair_key(site):
    class Low(Say):
        priority = -1

    class Parent(Job):
        priority = 3

        def fair_key(self):
            return "acme"

        def handle(self):
            step.gather("both", [Say(), Low()])
            self.add_to_batch([Say()])

    Batch([Parent()]).dispatch()
    site.step()
    assert sorted((each.priority, each.fair_key) for each in site.jobs()) == [
        (-1, "acme"),
        (3, "acme"),
    ]
    for member in site.claim(2):
        site.finish(member)
    site.step()
    assert [(each.priority, each.fair_key) for each in site.jobs()] == [(3, "acme")]


def test_a_secret_or_long_fair_key_is_stored_as_a_digest(site):
    Say().using(fair_key="hunter2", encrypted=True).dispatch()
    Say().using(fair_key="x" * 65).dispatch()
    assert [len(each.fair_key) for each in site.jobs()] == [32, 32]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"retries": 2}, "cannot set 'retries'"),
        ({"unique": True}, "cannot set 'unique'"),
        ({"priority": 1001}, "from -1000 to 1000"),
        ({"expires": datetime(2030, 1, 1)}, "no time zone"),
    ],
)
def test_a_wrong_override_is_refused(options, message):
    with pytest.raises(DispatchError, match=message):
        Say().using(**options)


def test_an_argument_a_constant_or_a_method_with_a_new_options_name_stays_the_jobs_own(site):
    class Token(Job):
        using: str
        snooze: int
        stopping: bool
        fair_key: str
        priority: str = "high"
        expires: ClassVar[int] = 0

        def max_debounce(self):
            return 1

        def handle(self):
            ran.append((self.using, self.snooze, self.stopping, self.priority, self.expires))

    handle = Token("card", 1, True, "key").dispatch()
    assert site.driver.jobs([handle.id])[handle.id].read_payload().format == 1
    assert (site.work(), ran) == (["done"], [("card", 1, True, "high", 0)])


@everywhere
@pytest.mark.parametrize("expires", [600, datetime.now(UTC) + timedelta(minutes=50)], ids=type)
def test_a_job_that_has_not_started_in_time_ends_unrun_and_says_why(site, expires):
    started = Boom().using(expires=expires, tries=2, backoff=0).dispatch()
    assert site.step() == "retry"
    late = Say().using(expires=expires).dispatch()
    chain = Chain(Say().using(expires=expires), Say()).dispatch()
    with an_hour_later(site):
        site.work()
    assert (ran, started.state, chain.state) == ([], "failed", "cancelled")
    assert site.queue.find(late.id).attempts == 0
    with pytest.raises(JobCancelled, match="expired before it could start"):
        late.wait(0)


def test_a_job_that_is_past_its_retry_until_does_not_start(site):
    handle = Say().using(retry_until=datetime.now(UTC) - timedelta(seconds=1)).dispatch()
    assert (site.work(), ran) == (["failed"], [])
    assert site.queue.find(handle.id).error.startswith("DeadlinePassed")


class Polite(Job):
    tries = 1

    def handle(self):
        ran.append(self.attempt)
        add_order(note="asked")
        if len(ran) < 4:
            self.snooze(600)


@everywhere
def test_a_snooze_commits_once_and_uses_no_try(site):
    handle = Polite().dispatch()
    (claimed,) = site.claim()
    site.attempt(claimed)
    assert site.lose(claimed) == ["snoozed"]
    assert seconds_until_due(site, handle) == pytest.approx(600, abs=30)
    assert (site.hurry(), ran, notes()) == (["snoozed", "snoozed", "done"], [1] * 4, ["asked"] * 4)


def test_retry_until_ends_a_job_that_would_snooze_for_ever(site):
    handle = Polite().using(retry_until=60).dispatch()
    assert site.work() == ["failed"]
    assert "snooze past" in site.queue.find(handle.id).error


@everywhere
def test_a_snooze_can_hold_every_job_behind_a_rate_limit(site):
    class Call(Say):
        key: str = "crm"
        rate: str = "100/minute"

        def middleware(self):
            return [WithoutOverlapping(), RateLimited(self.key, self.rate)]

        def handle(self):
            super().handle()
            if self.word == 429 and ran.count(429) == 1:
                self.snooze(0.3, hold="crm")

    site.queue.dispatch_many([Call(429), Call("held", rate="5/s"), Call("other", key="mail")])
    before = time.monotonic()
    site.work_until(lambda: "held" in ran)
    assert time.monotonic() - before >= 0.3 and "other" in ran


@pytest.mark.parametrize(
    ("answer", "expected"),
    [("120", 120), (timedelta(minutes=3), 180), (None, 5), ("Tuesday", 5)],
)
def test_a_method_can_give_the_backoff(site, answer, expected):
    class Webhook(Boom):
        tries = 2

        def backoff(self, error):
            ran.append(error)
            return answer

    handle = Webhook().dispatch()
    assert (site.work(), [type(error) for error in ran]) == (["retry"], [RuntimeError])
    assert seconds_until_due(site, handle) == pytest.approx(expected, abs=4)


def test_a_backoff_method_and_max_debounce_are_checked_at_definition():
    with pytest.raises(DefinitionError, match=r"def backoff\(self, error\)"):
        type("Wrong", (Say,), {"backoff": lambda self: 1})
    with pytest.raises(DefinitionError, match="needs a debounce"):
        type("Wrong", (Say,), {"max_debounce": 5})


@everywhere
def test_steady_traffic_cannot_starve_a_job_that_has_a_longest_wait(site):
    class Reindex(Say):
        debounce = 0.01
        max_debounce = 0.3

    def keep_dispatching():
        earlier = site.admin.ids("delayed") + site.admin.ids("queued")
        Reindex().dispatch(delay=60)
        site.admin.run_now(earlier)
        kinds.extend(site.work())
        return len(ran) == 2

    kinds = []
    wait_for(keep_dispatching)
    assert set(kinds) <= {"skipped", "done"} and site.counts() == {"delayed": 1}


def test_progress_has_a_message_and_a_job_knows_that_its_worker_stops(site):
    class Export(Job):
        keep_for = 60

        def handle(self):
            self.progress(1, 2, "Writing\nrows")
            return self.stopping

    handles = Export().dispatch(), Export().using(encrypted=True).dispatch()
    (first,) = site.claim()
    site.settle(first, site.run(Attempt(site.setup._replace(is_stopping=lambda: True), first)))
    site.work()
    found = [site.queue.find(each.id) for each in handles]
    assert [(each.result, each.progress_message) for each in found] == [
        (True, "Writing\\nrows"),
        (False, ""),
    ]
