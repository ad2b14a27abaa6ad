"""Brings a store into the state that `test_frozen_stores.py` starts from."""

import json
from datetime import timedelta

from flask import g

from flask_queueing import Batch, Chain
from tests.released import jobs
from tests.released.app import ON_THE_HOUR
from tests.released.deployment import Deployment
from tests.released.diary import notes
from tests.released.jobs import EarlyNote, Note, db


def fill_store(release, store, folder):
    """Returns the ids that the test looks up."""
    with Deployment(store, folder) as site:
        cli = site.cli(release)
        cli.run("migrate")
        db.create_all()
        ids = lose_a_job_with_its_worker(site, cli)
        # It finds the lost job, and queues the call of `failed()` where it does not serve.
        worker = cli.work("--queue", "early", "--threads", 2)
        ids |= run_some_jobs(site)
        ids |= die_with_the_lock_held(site, worker)
        ids |= leave_jobs_waiting(site)
        assert notes() == notes(by=release.folder)
        assert ON_THE_HOUR not in notes(), "The schedule fired meanwhile. Please start again."
    return ids


def lose_a_job_with_its_worker(site, cli):
    doomed = jobs.DoomedHold("doomed").dispatch(queue="doomed")
    worker = cli.work("--queue", "doomed")
    site.wait_for_notes("doomed began, attempt 1")
    worker.kill()
    return {"doomed": doomed.id}


def run_some_jobs(site):
    fragile = Chain(jobs.Fragile(), Note("after the mended step"), catch=EarlyNote("caught"))
    chain = Chain(EarlyNote("step 1"), Note("step 2"), Note("step 3"), catch=Note("chain broke"))
    batch = Batch(
        [EarlyNote("member 1"), Note("member 2"), Chain(Note("member 3a"), Note("member 3b"))],
        name="Half done",
        then=Note("batch succeeded"),
        catch=Note("batch broke"),
        finally_=Note("batch ended"),
    )
    fragile.dispatch()
    chain.dispatch()
    handles = {
        "batch": batch.dispatch(),
        "kept": jobs.Weigh().dispatch(queue="early"),
        "kept secret": jobs.SecretWeigh().dispatch(queue="early"),
        "retrying": jobs.SecondTry().dispatch(queue="early"),
        "daily limit": wait_behind_a_limit(site, "1/day"),
    }
    wait_behind_a_limit(site, "1/hour")
    jobs.NoteOnce("before the freeze", key="points:1").dispatch(queue="early")
    # Metrics are stored every few seconds, and the worker is about to be killed.
    ended = {"DoomedHold": 1, "EarlyNote": 3, "Fragile": 1, "LimitedNote": 2, "NoteOnce": 1}
    ended |= {"SecondTry": 1, "SecretWeigh": 1, "Weigh": 1}
    site.wait_for(lambda: {job: sum(n.values()) for job, n in site.attempts().items()} == ended)
    failed = {job["name"]: job["id"] for job in json.loads(site.command("failed", "--json"))}
    return {"fragile": failed["Fragile"]} | {name: each.id for name, each in handles.items()}


def wait_behind_a_limit(site, rate):
    jobs.LimitedNote(f"used up {rate}", rate).dispatch(queue="early")
    site.wait_for_notes(f"used up {rate}")
    waiter = jobs.LimitedNote(f"waited for {rate}", rate).dispatch(queue="early")
    site.wait_for(lambda: waiter.state == "delayed")
    return waiter


def die_with_the_lock_held(site, worker):
    holder = jobs.LockedHold("holder").dispatch(queue="early")
    site.wait_for_notes("holder began, attempt 1")
    waiter = jobs.LockedHold("waiter").dispatch(queue="early")
    site.wait_for(lambda: waiter.state == "delayed")
    worker.kill()
    return {"holder": holder.id}


def leave_jobs_waiting(site):
    db.session.add(ann := jobs.Customer(id=1, name="Ann"))
    jobs.CustomerJoined(ann).dispatch()
    db.session.commit()

    Note("waiting").dispatch()
    Note("delayed by an hour").dispatch(delay=timedelta(hours=1))
    delayed = Note("delayed by a month").dispatch(delay=timedelta(days=30))
    jobs.Typed(jobs.PARCEL, jobs.VALUES).dispatch()
    jobs.ClashingArguments(9, 2, True, "post", 30, "never").dispatch()
    jobs.ClashingMethods().dispatch()
    jobs.rank.dispatch(priority=9, step=2)
    jobs.UniqueNote("unique").dispatch()
    jobs.DebouncedNote("superseded").dispatch()
    jobs.DebouncedNote("debounced").dispatch()
    jobs.NoteOnce("after the freeze", key="points:1").dispatch()

    site.command("pause", "paused")
    paused = Note("paused").dispatch(queue="paused")

    with site.through_the_outbox():
        Note("outbox job").dispatch()
        Chain(Note("outbox step 1"), Note("outbox step 2")).dispatch()

    g.locale = "ga"
    jobs.Greet(ann).dispatch()
    jobs.SecretGreet(ann, "swordfish").dispatch()
    return {"delayed": delayed.id, "paused": paused.id}
