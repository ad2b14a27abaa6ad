"""A handle says `done` only of a job that has run."""

import time
from unittest import mock

from flask_queueing import Batch, Chain
from flask_queueing.middleware import Skip
from tests.support.site import Boom, Say, everywhere

pytest_plugins = ["tests.support.site_fixtures"]


class Unwanted(Say):
    def middleware(self):
        return [Skip(True)]


class KeptUnwanted(Unwanted):
    keep_for = 600


@everywhere
def test_each_way_out_of_the_store_has_its_own_state(site):
    ran, skipped, kept, failed = (kind().dispatch() for kind in (Say, Unwanted, KeptUnwanted, Boom))
    chain, batch = Chain(Boom(), Say()).dispatch(), Batch([Boom()]).dispatch()
    site.work()
    cleared = Say().dispatch()
    site.admin.clear()
    site.admin.forget(site.admin.ids("failed"))
    site.admin.prune_batches(0)

    assert [handle.state for handle in (ran, skipped, kept)] == ["done", "skipped", "skipped"]
    assert site.queue.find(kept.id).state == "skipped"
    assert [handle.state for handle in (failed, chain, batch)] == ["failed"] * 3
    assert cleared.state == "cancelled"


def test_a_handle_that_has_not_looked_for_too_long_does_not_guess(site):
    watched, forgotten = Say().dispatch(), Say().dispatch()
    site.work()
    assert watched.state == "done"
    with mock.patch("time.time", return_value=time.time() + 7200):
        assert (watched.state, forgotten.state) == ("done", "unknown")
