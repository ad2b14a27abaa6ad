"""Choosing among thousands of queues, on a clock that the test moves."""

from types import SimpleNamespace

import pytest

from flask_queueing.drivers.base import Poll
from flask_queueing.format.presence import Control
from flask_queueing.worker import claims as module
from flask_queueing.worker.claims import Claims


class Store:
    """Each queue has one job, and each claim takes a millisecond."""

    def __init__(self):
        self.queues = dict.fromkeys(map(str, range(5000)), 0)
        self.control, self.claims = Control(), Claims([])
        self.now, self.polls = 1000.0, 0

    def serve(self):
        if self.claims.needs_poll(lambda: self.control, has_queued=False):
            self.polls += 1
            self.claims.waits(Poll(self.queues, None), self.control)
        self.now += 0.001
        if queue := self.claims.choose():
            del self.queues[queue]
        return queue


@pytest.fixture
def store(monkeypatch):
    store = Store()
    monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: store.now))
    return store


def test_a_few_polls_serve_five_thousand_queues(store):
    assert all(store.serve() for _ in range(5000))
    assert store.polls < 30


def test_a_new_queue_does_not_wait_for_the_round(store):
    store.serve()
    store.queues["urgent"] = 0
    assert "urgent" in [store.serve() for _ in range(1010)]


def test_a_pause_does_not_wait_for_the_next_poll(store):
    store.serve()
    store.control = Control(paused={"*"})
    assert [store.serve() for _ in range(40)][-1] is None
