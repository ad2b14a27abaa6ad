"""In a deploy, workers of the previous release go on for a while on the migrated store."""

from collections import Counter

from flask import g

from flask_queueing import Batch, Chain
from tests.released import jobs
from tests.released.app import STARTED, queue
from tests.released.deployment import LEASE, effects
from tests.released.diary import notes
from tests.released.jobs import Note, db
from tests.support.cli import ROOT


def test_an_old_worker_runs_todays_jobs_and_lives_beside_todays_worker(site, old_release):
    """One story, because each worker takes seconds to start."""
    old = site.cli(old_release).work("--queue", "default", "--threads", 2)
    check_the_old_worker_runs_todays_jobs(site, old_release)

    new = site.cli().work("--queue", "new", "--threads", 2)
    check_neither_takes_the_others_job(site, old_release)

    assert notes(by=old_release.folder).count(STARTED) == notes(by=ROOT).count(STARTED) == 1
    assert (old.stop(), new.stop()) == (0, 0)
    assert "silent" not in old.output + new.output


def check_the_old_worker_runs_todays_jobs(site, old_release):
    db.session.add(ann := jobs.Customer(id=1, name="Ann"))
    jobs.CustomerJoined(ann).dispatch()
    db.session.commit()
    jobs.Typed(jobs.PARCEL, jobs.VALUES).dispatch()
    jobs.UniqueNote("unique").dispatch()
    kept = jobs.Weigh().dispatch()
    Chain(Note("step 1"), Note("step 2"), catch=Note("chain broke")).dispatch()
    members = [Note("member 1"), Chain(Note("member 2a"), Note("member 2b"))]
    batch = Batch(members, then=Note("batch succeeded"), finally_=Note("batch ended")).dispatch()
    Chain(jobs.Fragile(), Note("never"), catch=Note("caught")).dispatch(queue="default")
    with site.through_the_outbox():
        Chain(Note("outbox step 1"), Note("outbox step 2")).dispatch()
    g.locale = "ga"
    jobs.SecretGreet(ann, "swordfish").dispatch()

    expected = [
        *("welcomed Ann", f"typed {jobs.PARCEL!r} {jobs.VALUES!r}", "unique", "weighed"),
        *("step 1", "step 2", "member 1", "member 2a", "member 2b"),
        *("batch succeeded", "batch ended", "caught", "outbox step 1", "outbox step 2"),
        "told Ann swordfish in ga",
    ]
    site.wait_for_notes(*expected)
    site.wait_for_counts(done=1, failed=1)
    assert Counter(effects(by=old_release.folder)) == Counter(expected)
    assert queue.find(kept.id).result == jobs.PARCEL
    assert queue.find_batch(batch.id).state == "done"


def check_neither_takes_the_others_job(site, old_release):
    before = len(effects())
    jobs.LockedHold("old job").dispatch()
    jobs.Hold("new job").dispatch(queue="new")
    site.wait_for_notes("old job began, attempt 1", "new job began, attempt 1")
    jobs.switch("waiter").touch()
    waiter = jobs.LockedHold("waiter").dispatch(queue="new")
    site.wait_for(lambda: waiter.state == "delayed")

    # By the time that these run, a worker that seemed silent would have lost its job.
    Note("old worker lives").dispatch(delay=2 * LEASE)
    Note("new worker lives").dispatch(delay=2 * LEASE, queue="new")
    site.wait_for_notes("old worker lives", "new worker lives")
    assert site.status()["workers"] == 2
    assert "waiter began, attempt 1" not in effects()

    jobs.switch("old job").touch()
    jobs.switch("new job").touch()
    site.wait_for_notes("waiter began, attempt 1")
    site.wait_for_counts(done=1, failed=1)
    assert effects(by=old_release.folder)[before:] == [
        "old job began, attempt 1",
        "old worker lives",
    ]
    assert effects(by=ROOT) == [
        "new job began, attempt 1",
        "new worker lives",
        "waiter began, attempt 1",
    ]
