import pytest

from flask_queueing import Job, PruneOnceKeys, once
from tests.support.site import add_order, at_once, db, everywhere, notes, on_each_database

pytest_plugins = ["tests.support.site_fixtures"]


class Award(Job):
    fails_first: bool = False

    def handle(self):
        if once("points:1"):
            add_order(note=f"attempt {self.attempt}")
        assert self.attempt > 1 or not self.fails_first


@everywhere
def test_the_key_commits_and_rolls_back_with_the_jobs_writes(site):
    Award(fails_first=True).dispatch()
    assert site.hurry() == ["retry", "done"]
    Award().dispatch()
    assert (site.work(), notes()) == (["done"], ["attempt 2"])


@everywhere
def test_racing_workers_have_one_effect_and_no_error(site):
    site.queue.dispatch_many(Award() for _ in range(6))
    jobs = site.claim(6)
    kinds = at_once(6, lambda number: site.finish(jobs[number])) + site.hurry()
    # On SQLite, those that lose the race run again.
    assert [kind for kind in kinds if kind != "waiting"] == ["done"] * 6
    assert notes() == ["attempt 1"]


@on_each_database
def test_a_taken_key_leaves_the_transaction_usable_and_keys_compare_exactly(site):
    keys = ["a", "A", "a ", "я" * 5000, 7]
    assert [once(key) for key in keys * 2] == [True] * 5 + [False] * 5
    add_order(note="kept")
    db.session.commit()
    assert notes() == ["kept"]
    with pytest.raises(ValueError, match="needs a key"):
        once(None)


@on_each_database
def test_old_keys_can_be_pruned(site):
    for hours, free in [(1, True), (1, False), (0, True)]:
        PruneOnceKeys(hours).dispatch_sync()
        assert once("key") is free
        db.session.commit()
