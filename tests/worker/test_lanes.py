"""A supervisor's lanes and its feeding, with a stand-in for the child, to force each race."""

import os
import socket
import threading
import time
from queue import SimpleQueue
from types import SimpleNamespace
from unittest import mock

import pytest
from msgspec.structs import replace

from flask_queueing.format.outcomes import Done, Ending
from flask_queueing.format.payload import encode
from flask_queueing.worker.crew import Crew
from flask_queueing.worker.feeding import Feeder
from flask_queueing.worker.flags import Flags, Processes
from flask_queueing.worker.protocol import RING, Entry, greeting, read_claim
from flask_queueing.worker.task_lane import TaskLane
from flask_queueing.worker.thread_lane import ThreadLane
from flask_queueing.worker.unsettled import Unsettled
from tests.support.site import Say
from tests.support.waiting import PATIENCE

pytest_plugins = ["tests.support.site_fixtures"]


class StandIn:
    """Has what a lane needs of a `Child`. The test writes its journal."""

    takes_claims, died_shared, killed, cause_of_death = True, False, False, "ended"

    def __init__(self):
        near, self.far = socket.socketpair()
        journal, self._journal = os.pipe()
        os.set_blocking(journal, False)
        self.exit_signal, self._at_exit = os.pipe()
        self.channels, self.busy_since, self.exited = [(near, journal)], {}, threading.Event()
        self.page = SimpleNamespace(ticked=float("inf"), task=0)
        self.reports = SimpleQueue()
        self.write(greeting())

    def wait_until_greeted(self):
        self.reports.get(timeout=PATIENCE)

    def write(self, line):
        os.write(self._journal, line)
        self.far.sendall(RING)

    def run_one_job(self):
        entries = Entry(None, 60, time.monotonic()), Entry(Ending(Done()), over=True)
        self.write(b"".join(encode(entry) + b"\n" for entry in entries))

    def next_claim(self):
        self.far.settimeout(PATIENCE)
        with self.far.makefile("rb", buffering=0) as claims:
            return read_claim(claims)

    def endings(self, lane, count):
        """Take the lane's reports as a supervisor does, until so many jobs have ended."""
        kinds = []
        while len(kinds) < count:
            lane.take(report := self.reports.get(timeout=PATIENCE))
            kinds += [ending.kind for _, ending in report.ended]
        return kinds

    def kill(self):
        self.exited.set()

    def close(self):
        self.kill()
        ((near, journal),) = self.channels
        for end in (self._at_exit, self.exit_signal, self._journal, journal):
            os.close(end)
        near.close()
        self.far.close()


@pytest.fixture
def child():
    yield (child := StandIn())
    child.close()


@pytest.fixture
def two_claims(site):
    site.queue.dispatch_many([Say(), Say()])
    return site.claim(), site.claim()


def lane_with_a_claim_ahead(child, claims):
    lane = ThreadLane(child, 0, child.reports.put, print)
    child.wait_until_greeted()
    for jobs in claims:
        lane.give(jobs)
    assert not child.next_claim().was_made_ahead
    return lane


def test_the_claim_ahead_starts_without_the_supervisors_help(child, two_claims, monkeypatch):
    monkeypatch.setattr("flask_queueing.worker.thread_lane._KEEP_AHEAD_FOR", PATIENCE)
    lane = lane_with_a_claim_ahead(child, two_claims)
    child.run_one_job()
    assert child.next_claim().was_made_ahead
    child.run_one_job()
    assert (child.endings(lane, 2), lane.load) == (["done", "done"], 0)
    lane.close()


def test_a_claim_ahead_that_has_lain_through_a_freeze_goes_back(child, two_claims):
    lane = lane_with_a_claim_ahead(child, two_claims)
    with mock.patch("flask_queueing.worker.thread_lane.time", wraps=time) as clock:
        clock.monotonic = lambda: time.monotonic() + 60  # Others have taken over its jobs by now.
        child.run_one_job()
        assert (child.endings(lane, 2), lane.load) == (["done", "returned"], 0)
    lane.close()


def test_a_loop_can_hold_one_job_twice_after_redis_has_forgotten_the_first_claim(child, two_claims):
    ((job,), _), lane = two_claims, TaskLane(child, child.reports.put, print)
    child.wait_until_greeted()
    lane.give([job])
    lane.give([replace(job, token="again")])
    assert lane.load == 2
    for task in (1, 2):
        for entry in Entry(None, 60, time.monotonic(), task=task), Entry(Ending(Done()), task=task):
            child.write(encode(entry) + b"\n")
    assert (child.endings(lane, 2), lane.load) == (["done", "done"], 0)
    lane.close()


class Feeding:
    """A feeder with one idle lane."""

    def __init__(self, site, **flags):
        self.lane, self.is_stopping = mock.Mock(load=0), False
        self.lane.give.side_effect = lambda _: setattr(self.lane, "load", 1)
        self.member = mock.Mock(lanes=[self.lane], number=0, is_isolated=False)
        threads, loops = Crew(Processes(), 1, runs_tasks=False), None
        threads.members = (self.member,)
        if flags.get("tasks"):
            loops = Crew(Processes(), flags["tasks"], runs_tasks=True)
        pool = SimpleNamespace(threads=threads, loops=loops, crews=[threads])
        self.background = SimpleNamespace(id="worker", may_claim=True)
        self.unsettled = Unsettled(site.setup, print)
        self.feeder = Feeder(
            site.setup,
            Flags(**flags),
            pool,
            self.background,
            self.unsettled,
            is_stopping=lambda: self.is_stopping,
            brings_restart=lambda _: False,
        )


@pytest.mark.parametrize("tasks", [0, 1])
def test_a_claim_that_goes_straight_back_does_not_count_towards_max_jobs(site, tasks):
    Say().dispatch()
    feeding = Feeding(site, max_jobs=1, tasks=tasks)
    feeding.background.may_claim = False
    feeding.feeder.feed()
    assert (len(feeding.unsettled.ended), feeding.feeder.jobs_left) == (1, 1)


def test_a_signal_while_a_claim_is_filled_up_sends_all_of_it_back(site, monkeypatch):
    monkeypatch.setattr("flask_queueing.worker.feeding._GATHER_FOR", PATIENCE)
    for queue in ("one", "two"):
        Say().dispatch(queue=queue)
    feeding, claim = Feeding(site), site.driver.claim
    feeding.feeder.claims.size = 5

    def claim_until_a_signal(*arguments):
        feeding.is_stopping = bool(site.driver.claimed())
        return claim(*arguments)

    monkeypatch.setattr(site.driver, "claim", claim_until_a_signal)
    feeding.feeder.feed()
    assert (feeding.lane.load, len(feeding.unsettled.ended)) == (0, 2)


@pytest.mark.parametrize("looks", range(1, 9))
def test_a_child_may_die_at_any_moment_while_its_jobs_are_sorted(site, looks):
    Say().dispatch()
    feeding, answers = Feeding(site, tasks=1), iter([True] * looks)
    type(feeding.member).takes_jobs = property(lambda _: next(answers, False))
    feeding.feeder.feed()
    assert len(site.driver.claimed()) == feeding.lane.load + len(feeding.unsettled.ended)
