import pytest
from flask import g

from flask_queueing import Chain, Job
from flask_queueing.errors import ConfigurationError
from tests.support.site import Order, everywhere, ran, saved_order

pytest_plugins = ["tests.support.site_fixtures"]

CARD = "card-4242-4242"


class Charge(Job):
    card: str
    order: Order | None = None
    declined: bool = False

    encrypted = True
    tries = 1
    keep_for = 600

    def unique_id(self):
        return self.card, self.declined

    def handle(self):
        if self.declined:
            raise ValueError(f"{self.card} was declined")
        return self.card, g.get("user")

    def failed(self, error):
        ran.append(str(error))


@everywhere
def test_no_argument_context_result_or_error_is_readable_in_the_store(site, caplog):
    site.queue.carry("user")
    g.user = f"owner of {CARD}"
    order = saved_order()
    done = Charge(CARD, order).dispatch()
    Chain(Charge(CARD, order, declined=True), Charge(CARD)).dispatch()
    site.work()
    Charge(CARD).dispatch()
    jobs = [job for state in ("queued", "failed", "done") for job in site.jobs(state)]
    stored = site.driver.jobs([job.id for job in jobs]), site.driver.scan("")
    shown = [(job.title, job.arguments, job.error, job.traceback) for job in jobs]
    assert len(jobs) == 3 and "ValueError" in repr(shown)
    assert CARD not in repr([stored, shown, caplog.text]) and "Order:" not in repr(stored)
    assert site.queue.find(done.id).result == (CARD, g.user)
    assert ran == [f"{CARD} was declined"]


def test_an_old_key_opens_jobs_only_as_a_fallback(make_site):
    make_site(SECRET_KEY="old")
    handle = Charge(CARD).dispatch()
    stranger = make_site(SECRET_KEY=b"new", QUEUE_DEPLOY_GRACE=0)
    assert stranger.work() == ["failed"]
    assert "SECRET_KEY_FALLBACKS" in stranger.queue.find(handle.id).error
    rotated = make_site(SECRET_KEY=b"new", SECRET_KEY_FALLBACKS=["old"])
    rotated.queue.find(handle.id).retry()
    assert rotated.work() == ["done"]
    Charge(CARD).dispatch()
    assert stranger.work() == ["done"]


def test_without_a_secret_key_nothing_is_stored(make_site):
    site = make_site(SECRET_KEY=None)
    with pytest.raises(ConfigurationError, match="Set SECRET_KEY"):
        Charge(CARD).dispatch()
    assert site.counts() == {}
