"""A worker of 0.1.0 passes on jobs with priorities, without knowing what those are."""

import pytest

from flask_queueing import Chain
from tests.released.deployment import attempts_of, effects
from tests.released.jobs import LateNote, Note

pytestmark = pytest.mark.stores("sqlite", "redis")


def test_jobs_that_an_old_worker_has_queued_or_put_back_regain_their_rank(site, old_release):
    Note("direct").using(priority=3).dispatch()
    Chain(Note("step 1"), Note("put back").using(priority=5)).dispatch()
    Chain(Note("step 2"), LateNote("low").using(priority=-1)).dispatch()
    Chain(Note("step 3"), LateNote("plain")).dispatch()
    Chain(Note("step 4"), LateNote("high").using(priority=1)).dispatch()

    old = site.cli(old_release).work("--json", "--queue", "default")
    site.wait_for_notes("step 1", "step 2", "step 3", "step 4")
    site.wait_for(lambda: any(each["outcome"] == "waiting" for each in attempts_of(old)))
    assert old.stop() == 0
    assert len(effects()) == 4

    site.wait_for_counts(queued=5)
    site.cli().run("work", "--queue", "late,default", "--stop-when-empty")
    assert effects()[4:] == ["high", "plain", "low", "put back", "direct"]
