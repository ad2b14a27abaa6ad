"""Today's code opens a store that a release wrote, and takes all that is in it to its right end.

`freezer/fill_store.py` shows what the store holds.
"""

import json
import time
from collections import Counter

import pytest

from tests.released import jobs
from tests.released.app import ON_THE_HOUR, queue
from tests.released.deployment import Deployment, attempts_of, effects
from tests.released.diary import notes
from tests.released.frozen import FORMATS, Frozen
from tests.support.cli import ROOT

# What a worker has to do without being asked, each exactly once. Inner lists are in order.
DUE = [
    ["waiting"],
    ["delayed by an hour"],
    ["retried, attempt 2"],
    [f"typed {jobs.PARCEL!r} {jobs.VALUES!r}"],
    ["arguments (9, 2, True, 'post', 30, 'never')"],
    ["methods b u s e"],
    ["function with priority 9 and step 2"],
    ["greeted Ann in ga"],
    ["told Ann swordfish in ga"],
    ["welcomed Ann"],
    ["unique"],
    ["debounced"],
    ["after the freeze: known key"],
    ["doomed failed with WorkerLost"],
    ["holder began, attempt 2"],
    ["waiter began, attempt 1"],
    ["waited for 1/hour"],
    ["step 2", "step 3"],
    ["member 2", "batch succeeded"],
    ["member 3a", "member 3b", "batch ended"],
    ["outbox job"],
    ["outbox step 1", "outbox step 2"],
]


@pytest.mark.parametrize("format_name", FORMATS)
def test_all_that_a_release_stored_comes_to_its_right_end(format_name, store, tmp_path):
    """One story, because each store and worker takes seconds to start."""
    frozen, began = Frozen(format_name, store.name), time.time()
    frozen.load(store)
    with Deployment(store, tmp_path) as site:
        cli, ids = site.cli(), frozen.ids
        cli.run("migrate")

        check_the_states(ids)
        check_the_failure(site, ids)
        check_the_metrics(site)
        assert jobs.UniqueNote("unique").dispatch().state == "duplicate"

        jobs.switch("holder").touch()
        jobs.switch("waiter").touch()
        worker = cli.work("--json")
        check_the_due_jobs_run(site, ids)
        check_the_daily_limit_holds(site, ids, worker)
        check_the_rest_runs_when_asked(site, ids)

        # One run makes up for all the missed hours. Another is right if an hour has just struck.
        struck = time.time() // 3600 - began // 3600
        assert 1 <= notes().count(ON_THE_HOUR) <= 1 + struck
        assert notes(by=ROOT) == notes()
        assert worker.stop() == 0
        assert site.attempts()["Fragile"] == {"failed": 1, "done": 1}


def check_the_states(ids):
    states = {name: queue.find(ids[name]).state for name in ("holder", "delayed", "paused")}
    assert states == {"holder": "running", "delayed": "delayed", "paused": "queued"}
    assert queue.find(ids["retrying"]).error == "RuntimeError: Not yet."
    assert queue.find(ids["kept"]).result == jobs.PARCEL
    assert queue.find(ids["kept secret"]).result == jobs.PARCEL
    batch = queue.find_batch(ids["batch"])
    assert (batch.name, batch.state, batch.done, batch.pending) == ("Half done", "running", 1, 2)


def check_the_failure(site, ids):
    failed = json.loads(site.command("failed", "--json"))
    assert sorted(job["id"] for job in failed) == sorted([ids["doomed"], ids["fragile"]])
    fragile = json.loads(site.command("failed", ids["fragile"], "--json"))
    assert (fragile["attempts"], fragile["error"]) == (1, "RuntimeError: The printer is on fire.")
    assert 'File "/srv/tests/released/jobs.py"' in fragile["traceback"]


def check_the_metrics(site):
    assert site.attempts() == {
        "DoomedHold": {"failed": 1},
        "EarlyNote": {"done": 3},
        "Fragile": {"failed": 1},
        "LimitedNote": {"done": 2},
        "NoteOnce": {"done": 1},
        "SecondTry": {"retried": 1},
        "SecretWeigh": {"done": 1},
        "Weigh": {"done": 1},
    }
    [early] = [each for each in site.status()["queues"] if each["name"] == "early"]
    assert early["wait_p95"] > 0


def check_the_due_jobs_run(site, ids):
    due = [text for texts in DUE for text in texts]
    site.wait_for_notes(*due, ON_THE_HOUR)
    # What stays is the paused job, the long delay, the daily limit, the failures and the results.
    site.wait_for_counts(queued=1, delayed=2, failed=2, done=2)

    assert Counter(effects()) == Counter(due)
    for texts in DUE:
        assert [text for text in effects() if text in texts] == texts
    batch = queue.find_batch(ids["batch"])
    assert (batch.state, batch.done, batch.total) == ("done", 3, 3)


def check_the_daily_limit_holds(site, ids, worker):
    waiter = ids["daily limit"]

    assert queue.find(waiter).run_now()

    tried = site.wait_for(lambda: [each for each in attempts_of(worker) if each["id"] == waiter])
    assert [each["outcome"] for each in tried] == ["waiting"]


def check_the_rest_runs_when_asked(site, ids):
    before = len(effects())
    jobs.switch("mended").touch()
    jobs.switch("latecomer").touch()

    site.command("retry", ids["fragile"])
    site.command("resume", "paused")
    assert queue.find(ids["delayed"]).run_now()
    # These two need the locks that the frozen jobs held.
    jobs.LockedHold("latecomer").dispatch()
    jobs.UniqueNote("unique").dispatch()

    expected = ["mended", "after the mended step", "paused", "delayed by a month"]
    expected += ["latecomer began, attempt 1", "unique"]
    site.wait_for(lambda: len(effects()) >= before + len(expected))
    site.wait_for_counts(delayed=1, failed=1, done=2)
    assert Counter(effects()[before:]) == Counter(expected)
