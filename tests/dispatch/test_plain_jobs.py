"""The short ways that most dispatches take store just what the long ways do."""

from unittest import mock

import pytest

from flask_queueing import Chain, Event, Job, QueuedListener
from flask_queueing.app.drafts import draft
from flask_queueing.app.job_drafts import JobDraft, PlainDraft
from flask_queueing.app.runtime import current_runtime
from flask_queueing.errors import DispatchError
from tests.support.payloads import new_job
from tests.support.site import everywhere, ran

pytest_plugins = ["tests.support.site_fixtures"]

AWKWARD = ['"', "\\", '\\"', "{a,b}", "NULL", "", " ", "'; --", "é😀", "%s", "\\x00"]


class Note(Job):
    value: object

    queue = "notes"
    timeout = 7

    def handle(self):
        ran.append(self.value)


@pytest.mark.parametrize("value", [1, -(2**63), "text", True, None])
def test_a_plain_job_is_stored_as_any_other(site, value):
    short, long = draft(current_runtime(), Note(value)), JobDraft(current_runtime(), Note(value))
    long.id = short.id
    assert isinstance(short, PlainDraft) and short.build() == long.build()


def test_plain_values_have_the_same_limits(site):
    with pytest.raises(DispatchError, match="QUEUE_MAX_PAYLOAD"):
        Note("x" * current_runtime().settings.max_payload).dispatch()
    with pytest.raises(DispatchError, match="surrogate"):
        Note({"\ud800": 1}).dispatch()


@everywhere
@pytest.mark.parametrize("count", [50, 123])
def test_many_jobs_arrive_whole_and_in_order(site, count):
    values = [*AWKWARD, 2**63, *range(count)][:count]
    assert site.queue.dispatch_many(map(Note, values)) == count
    jobs = site.driver.claim("notes", 500, "worker.0.0")
    assert [job.read_payload().args for job in jobs] == [
        JobDraft(current_runtime(), Note(value)).build().read_payload().args for value in values
    ]


@everywhere
def test_titles_keep_their_signs_and_a_repeated_push_adds_nothing(site):
    jobs = [new_job({}, title) for title in AWKWARD * 5]
    site.driver.push(jobs[:3])
    site.driver.push(jobs)
    stored = site.driver.jobs([job.id for job in jobs])
    assert [stored[job.id].title for job in jobs] == AWKWARD * 5
    assert site.driver.counts() == {"default": {"queued": len(jobs)}}


def test_a_chain_whose_steps_are_written_in_groups_runs_them_all(site):
    Chain(map(Note, range(60))).dispatch()
    site.work()
    assert ran == list(range(60))


def test_an_events_queued_listeners_share_one_write(site):
    class Rang(Event): ...

    class First(QueuedListener):
        def handle(self, event: Rang):
            ran.append(type(self).__name__)

    class Second(First): ...

    with mock.patch.object(site.driver, "push", wraps=site.driver.push) as push:
        Rang().dispatch()
    site.work()
    assert (push.call_count, ran) == (1, ["First", "Second"])
