"""The rules by which the format may grow, while older workers pass newer payloads on.

A worker reads and writes a payload again when it queues a chain's next step or a batch's
callback, and when it relays the outbox. Workers of 0.1.0 drop the top-level fields that they do not
know. So what must not be lost goes into `args`, under a later `format`.
"""

import json

import pytest

from flask_queueing import Batch, Chain
from tests.released.app import STARTED, queue
from tests.released.deployment import attempts_of, effects
from tests.released.diary import notes
from tests.released.jobs import LateNote, Note
from tests.released.payloads import edit_records, stored_payloads

# The three SQL stores keep the same bytes, so one stands for all.
pytestmark = pytest.mark.stores("sqlite", "redis")

# Reading this and writing it again would change its spaces, its numbers and its escape.
LATER_ARGS = rb'{"z": {"$": ["unheard of", 1.10]},  "a": [1e3, "\u00e9", 18446744073709551617]}'
# How the payloads that these tests edit begin.
PAYLOAD = b'"format":%d,"job":"tests.released.jobs:LateNote","args":%b'
DISPATCHED = PAYLOAD % (1, b'{"text":"edit me"}')


def dispatch_payloads_to_pass_on(site):
    """Returns how many jobs with the text "edit me" a worker will have to queue."""
    Chain(Note("step"), LateNote("edit me")).dispatch()
    Batch([Note("member")], then=LateNote("edit me")).dispatch()
    if not site.store.redis_url:
        return 2
    with site.through_the_outbox():
        LateNote("edit me").dispatch()
    return 3


def late_payloads(site):
    stored = stored_payloads(site.store)
    return {job_id: text for job_id, text in stored.items() if b"LateNote" in text}


def test_an_old_worker_carries_a_later_format_and_leaves_it_unrun(site, old_release):
    count = dispatch_payloads_to_pass_on(site)
    edit_records(site.store, DISPATCHED, PAYLOAD % (2, LATER_ARGS))

    worker = site.cli(old_release).work("--json")

    def tried():
        return [each for each in attempts_of(worker) if each["name"] == "LateNote"]

    site.wait_for(lambda: len({each["id"] for each in tried()}) == count)
    assert worker.stop() == 0
    assert STARTED in notes(by=old_release.folder)
    assert sorted(effects()) == ["member", "step"]
    assert {each["outcome"] for each in tried()} == {"waiting"}
    assert len(late_payloads(site)) == count
    for job_id, text in late_payloads(site).items():
        assert json.loads(text)["format"] == 2
        assert b'"args":' + LATER_ARGS in text
        job = queue.find(job_id)
        assert job.state in ("queued", "delayed")
        assert (job.attempts, len(job.history)) == (0, 0)


def test_todays_worker_passes_on_the_fields_that_it_does_not_know(site):
    unknown = {"tenant": {"name": "Zoë", "shard": [1, None]}, "weight": 0}
    count = dispatch_payloads_to_pass_on(site)
    fields = json.dumps(unknown).encode()[1:-1]
    edit_records(site.store, DISPATCHED, PAYLOAD % (1, b'{"text":"edited"},' + fields))

    site.cli().run("work", "--queue", "default", "--stop-when-empty")

    passed_on = [json.loads(text) for text in late_payloads(site).values()]
    assert [each["args"] for each in passed_on] == [{"text": "edited"}] * count
    assert [{name: each.get(name) for name in unknown} for each in passed_on] == [unknown] * count
