"""Who decides about an attempt that was killed, and what is said about it."""

from unittest import mock

import pytest

from flask_queueing import Job
from flask_queueing.errors import JobTimedOut, WorkerLost
from flask_queueing.jobs.spec import specs
from tests.support.site import Say, everywhere, ran

pytest_plugins = ["tests.support.site_fixtures"]


class Fragile(Job):
    tries = 1

    def handle(self):
        ran.append(self.attempt)

    def failed(self, error):
        ran.append(type(error))


class Tough(Fragile):
    tries = 10
    backoff = 0


def lose_without_the_class(site):
    (job,) = site.claim()
    with mock.patch.dict(specs, clear=True):
        return site.lose(job, JobTimedOut("It was killed."))


@everywhere
def test_a_process_that_lacks_the_class_leaves_the_decision_to_one_that_has_it(site):
    fragile = Fragile().dispatch()
    assert (lose_without_the_class(site), site.work()) == (["returned"], ["failed"])
    assert (ran, site.queue.find(fragile.id).attempts) == ([JobTimedOut], 1)

    ran.clear()
    Tough().dispatch()
    for _ in range(4):
        assert (lose_without_the_class(site), site.step()) == (["returned"], "retry")
    assert (site.work(), ran) == (["done"], [5])


@everywhere
def test_of_two_rescuers_only_the_one_that_stored_the_failure_announces_it(site, heard):
    Fragile().dispatch()
    (job,) = site.claim()
    assert (site.lose(job), site.lose(job)) == (["failed"], [])
    assert [name for name, _ in heard].count("job_failed") == 1
    assert (site.work(), ran) == (["done"], [WorkerLost])


@everywhere
@pytest.mark.parametrize("kind", [Say, Fragile])
def test_a_job_that_was_cancelled_while_its_worker_was_dead_never_runs_again(site, kind):
    handle = kind().dispatch()
    (job,) = site.claim()
    assert site.queue.find(handle.id).cancel()
    assert (site.lose(job), site.work(), ran) == (["cancelled"], [], [])
