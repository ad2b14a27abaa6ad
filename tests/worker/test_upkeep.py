"""What a worker does beside its jobs, where something refuses it or is unusual."""

from unittest import mock

import pytest

from flask_queueing.dispatch.delivery import Delivery
from flask_queueing.errors import QueueError
from flask_queueing.format.failures import Failure
from flask_queueing.format.outcomes import Cancelled, Done, Ending, Snoozed
from flask_queueing.monitoring import recent
from flask_queueing.monitoring.history import History
from flask_queueing.monitoring.series import SPANS
from flask_queueing.worker.background import Background
from flask_queueing.worker.relay import Relay
from tests.cli.helpers import Commands
from tests.support.site import Say, add_order, db, on

pytest_plugins = ["tests.support.site_fixtures"]


@pytest.fixture
def background(site):
    return Background(site.setup, [], mock.Mock(), mock.Mock(), mock.Mock(), mock.Mock())


def leave_in_the_outbox(*queues):
    with mock.patch.object(Delivery, "deliver"):
        for queue in queues:
            add_order()
            Say().dispatch(queue=queue)
            db.session.commit()


@pytest.fixture
def refusing(site, monkeypatch):
    """The store refuses every transaction that adds a job to the queue `bad`."""
    transact = site.driver.transact

    def refuse_bad_jobs(work):
        def checked(tx):
            result = work(tx)
            if any(job.queue == "bad" for job in tx.change.pushes.values()):
                raise QueueError("It is too large.")
            return result

        return transact(checked)

    monkeypatch.setattr(site.driver, "transact", refuse_bad_jobs)


@on("redis")
@pytest.mark.usefixtures("refusing")
def test_an_outbox_entry_that_is_refused_is_set_aside_once_others_pass(site):
    relay = Relay(site.setup)
    leave_in_the_outbox("bad")
    relay.run()
    assert len(site.tables.scan("outbox:")) == 1  # The store may be refusing everything.
    assert not relay.has_work()

    leave_in_the_outbox("good", "good")
    relay.run()
    assert (site.counts(), site.tables.scan("outbox:")) == ({"queued": 2}, {})
    assert "damaged-outbox" in [finding["check"] for finding in Commands(site).json("doctor")]


def test_doctor_reports_a_check_that_the_store_refuses(site, monkeypatch):
    monkeypatch.setattr(site.driver, "claimed", mock.Mock(side_effect=QueueError("No. Allow it.")))
    assert Commands(site).json("doctor") == [
        {"check": "store", "problem": "No.", "fix": "Allow it."}
    ]


def test_a_worker_stops_though_the_store_refuses_its_last_writes(site, background, monkeypatch):
    Say().dispatch()
    background.account([(site.claim()[0], Ending(Done()))])
    monkeypatch.setattr(site.driver, "transact", refusal := mock.Mock(side_effect=QueueError))
    background.stop(leave=True)
    assert refusal.call_count == 2  # The metrics did not keep it from trying to leave.


def test_a_snooze_counts_as_a_retry_and_an_expired_job_is_only_listed(site, background):
    outcomes = [Snoozed(60), Cancelled(Failure("JobExpired", "Too late.")), Cancelled()]
    for _ in outcomes:
        Say().dispatch()
    background.account(list(zip(site.claim(3), map(Ending, outcomes), strict=True)))
    background.stop(leave=True)

    total = History(site.driver, SPANS["hour"], site.driver.now()).total
    assert (total.done, total.retried, total.failed) == (0, 1, 0)
    listed = {(entry.outcome, entry.error) for entry in recent.read(site.driver)}
    assert listed == {("snoozed", ""), ("cancelled", "JobExpired: Too late.")}
