"""Bulk groups on real workers, where they can crash, time out and be cancelled."""

import pytest

from tests.worker.bulk_jobs import Exclusive, Part, PatientPart


@pytest.mark.stores("postgresql")
def test_a_crash_or_a_timeout_fails_only_the_guilty_job(lab):
    texts = [*"abc", "crashes", *"defghi", "hangs", *"jklmn"]
    lab.dispatch_many(map(Part, texts))
    lab.cli.run("work", "--stop-when-empty", "--quiet")

    assert sorted(lab.rows("part ")) == [text for text in texts if len(text) == 1]
    failed = [(job.failure.type, job.attempts) for job in lab.admin.each("failed")]
    assert sorted(failed) == [("JobTimedOut", 1), ("WorkerLost", 1)]


@pytest.mark.stores("redis")
def test_cancelling_one_job_of_a_group_costs_the_others_nothing(lab):
    first, hanging, last = (lab.dispatch(PatientPart(text)) for text in ("a", "hangs", "b"))
    lab.work("--tasks", "10")
    hanging.wait_for("start")
    assert (first.state, last.state) == ("running", "running")
    lab.admin.cancel([hanging.id])
    lab.wait_until_idle()
    assert (hanging.state, lab.rows("part ")) == ("cancelled", ["a", "b"])


@pytest.mark.stores("redis")
def test_quick_jobs_with_one_key_never_overlap_on_several_threads(lab):
    lab.dispatch_many(Exclusive() for _ in range(300))
    lab.cli.run("work", "--stop-when-empty", "--quiet", "--threads", "3")
    assert (lab.driver.counts(), lab.driver.scan("overlap:")) == ({}, {})
