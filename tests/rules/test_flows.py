"""Chains and batches."""

import itertools
import random
from collections import Counter

import pytest

from flask_queueing import Batch, Chain, Job, PruneFailed
from flask_queueing.attempts.attempt import Attempt
from flask_queueing.attempts.claim_cache import ClaimCache
from flask_queueing.errors import DispatchError
from flask_queueing.middleware import Skip
from tests.support.site import (
    Boom,
    Say,
    Ship,
    Solo,
    add_order,
    at_once,
    db,
    everywhere,
    ran,
    saved_order,
)

pytest_plugins = ["tests.support.site_fixtures"]

CALLBACKS = {name: Say(name) for name in ("then", "catch", "finally_")}


class Skipped(Say):
    def middleware(self):
        return [Skip(True)]


def tally(site, handle):
    batch = site.queue.find_batch(handle.id)
    assert batch.total == batch.pending + batch.done + batch.failed + batch.cancelled
    assert batch.state == handle.state
    return batch.state, batch.done, batch.failed, batch.cancelled


@everywhere
def test_a_chain_runs_one_step_at_a_time_and_leaves_nothing(site):
    handle = Chain(Say(1), Chain(Say(2), Chain()), Ship(add_order(id=3)), catch=Say()).dispatch()
    db.session.commit()
    for _ in range(3):
        assert (handle.state, site.counts()) == ("running", {"queued": 1})
        site.step()
    assert (ran, handle.state, site.counts()) == ([1, 2, 3], "done", {})
    assert site.driver.scan("chain:") == site.driver.scan("step:") == {}


@everywhere
def test_a_chain_stops_at_a_failure_and_a_retry_resumes_it(site):
    handle = Chain(Say(1), Boom(), Say(3), catch=Say("catch")).dispatch()
    for _ in ("it fails", "and fails again"):
        site.work()
        assert (ran, handle.state) == ([1, "catch"], "failed")
        assert site.jobs("failed")[0].retry()
    ran[:] = ["boom"]
    site.work()
    assert (ran, handle.state) == (["boom", "boom mended", 3], "done")


@everywhere
def test_cancelling_or_forgetting_a_step_ends_its_chain(site):
    handle = Chain(Say(1), Say(2), catch=Say("catch")).dispatch()
    site.jobs()[0].cancel()
    Chain(Batch([Chain(Boom(), Say(3))]), Say(4)).dispatch()
    site.work()
    site.admin.forget(site.admin.ids("failed"))
    assert (ran, handle.state) == ([], "cancelled")
    assert site.driver.scan("chain:") == site.driver.scan("step:") == {}


def test_a_flows_queue_applies_to_every_job_and_its_delay_to_the_first(site):
    Chain(Batch([Say(1), Say(2)]), Say(3)).dispatch(queue="slow", delay=600)
    assert site.driver.counts() == {"slow": {"delayed": 2}}
    site.admin.run_now(site.admin.ids("delayed"))
    site.step(), site.step()
    assert site.driver.counts() == {"slow": {"queued": 1}}


def test_a_wrong_flow_is_refused_whole(site):
    class Elsewhere(Say):
        connection = "sync"

    class Here(Say):
        connection = "database"

    for flow, reason in [
        (Chain(Say(), Say), "cannot be queued. Pass a job"),
        (Chain(Say(), [Say()]), "A list cannot be queued"),
        (Batch([Say()], then=print), "cannot be queued. Pass a job"),
        (Batch([Say(), Say(print)]), r"Say\.word"),
        (Chain(Here(), Elsewhere()), "share one connection"),
    ]:
        with pytest.raises(DispatchError, match=reason):
            flow.dispatch()
    assert site.counts() == site.driver.scan("") == {}


@everywhere
def test_a_batch_counts_its_members_and_tells_its_callbacks(site):
    class Report(Job):
        def handle(self):
            ran.append((self.batch.name, self.batch.state, self.batch.done))

    handle = Batch(map(Say, range(4)), name="Счета", **CALLBACKS | {"then": Report()}).dispatch()
    site.step()
    assert site.queue.find_batch(handle.id).progress == 0.25
    site.work()
    assert ran == [0, 1, 2, 3, ("Счета", "done", 4), "finally_"]
    assert not site.queue.find_batch(handle.id).cancel()
    PruneFailed().dispatch_sync()
    assert tally(site, handle) == ("done", 4, 0, 0)
    PruneFailed(hours=0).dispatch_sync()
    assert site.queue.find_batch(handle.id) is None


@everywhere
def test_an_empty_batch_finishes(site):
    handle = Batch([], **CALLBACKS).dispatch()
    site.work()
    assert (ran, tally(site, handle)) == (["then", "finally_"], ("done", 0, 0, 0))
    assert site.queue.find_batch(handle.id).progress == 1


@everywhere
def test_a_failure_cancels_the_members_that_have_not_started(site):
    handle = Batch([Say(1), Boom(), Solo(3), Batch([Say(4)])], **CALLBACKS).dispatch()
    site.work()
    assert (ran, tally(site, handle)) == ([1, "catch", "finally_"], ("failed", 1, 1, 2))
    assert Solo(3).dispatch().state == "queued"


def test_a_callback_may_be_a_flow(site):
    catch, finally_ = Chain(Say(1), Batch([Say(2)])), Batch([Chain(Say(3))])
    Batch([Boom()], catch=catch, finally_=finally_).dispatch()
    site.work()
    assert sorted(ran) == [1, 2, 3]


@everywhere
def test_retrying_the_failed_members_completes_a_batch(site):
    members = [Boom("a"), Chain(Boom("b"), Say("after b")), Say("c")]
    handle = Batch(members, allow_failures=True, **CALLBACKS).dispatch()
    Boom("outside").dispatch()
    site.work()
    assert (ran, tally(site, handle)) == (["c", "catch", "finally_"], ("failed", 1, 2, 0))
    ran[:] = ["a", "b"]
    assert site.queue.find_batch(handle.id).retry_failed() == 2
    assert tally(site, handle) == ("running", 1, 0, 0)
    site.work()
    assert ran[2:] == ["a mended", "b mended", "after b", "then"]
    assert tally(site, handle) == ("done", 3, 0, 0)


@everywhere
def test_a_cancelled_batch_starts_no_more_members(site):
    handle = Batch([Chain(Say(1), Say(2)), Say(3)], **CALLBACKS).dispatch()
    site.step()
    assert site.queue.find_batch(handle.id).cancel()
    site.work()
    assert (ran, tally(site, handle)) == ([1, "finally_"], ("cancelled", 0, 0, 2))


@everywhere
def test_duplicates_skips_and_missing_models_count_as_done(site, heard):
    class Gone(Ship):
        delete_when_missing_models = True

    order = saved_order()
    Solo("taken").dispatch(delay=600)
    members = [Solo("taken"), Solo(), Solo(), Skipped(), Gone(order)]
    handle = Batch([*members, Chain(Say(1), Solo("taken"), Say(2))], **CALLBACKS).dispatch()
    db.session.delete(order)
    db.session.commit()
    site.work()
    assert (ran, tally(site, handle)) == (["hello", 1, 2, "then", "finally_"], ("done", 6, 0, 0))
    assert [name for name, _ in heard].count("job_duplicate") == 3


@everywhere
def test_a_success_delivered_twice_counts_once(site):
    members = [Say("twice"), Chain(Boom(), Say("never"))]
    handle = Batch(members, **CALLBACKS).dispatch()
    (late,) = site.claim()
    outcome = site.attempt(late)
    site.hand_back(late)
    (again,) = site.claim()
    site.finish(again)
    site.settle(late, outcome), site.settle(again, outcome)
    assert tally(site, handle) == ("running", 1, 0, 0)
    site.work()
    assert (ran[2:], tally(site, handle)) == (["catch", "finally_"], ("failed", 1, 1, 0))


@everywhere
def test_members_added_by_an_attempt_count_only_if_it_succeeds(site):
    class Split(Job):
        backoff = 0

        def handle(self):
            self.add_to_batch([Ship(add_order(id=self.attempt)), Chain(Say("a"), Say("b"))])
            assert self.attempt == 2

    handle = Batch([Chain(Split())], **CALLBACKS).dispatch()
    site.work()
    assert (ran, tally(site, handle)) == ([2, "a", "b", "then", "finally_"], ("done", 3, 0, 0))
    alone = Split().dispatch()
    site.work()
    assert "Only a member of a batch" in site.queue.find(alone.id).error


@everywhere
def test_racing_workers_fire_each_callback_once(site):
    members = [Chain(Say(), Batch([Say(), Say()])) for _ in range(8)]
    handle = Batch(members, **CALLBACKS).dispatch()
    at_once(4, lambda _: site.work())
    site.work()
    assert Counter(ran) == {"hello": 24, "then": 1, "finally_": 1}
    assert tally(site, handle) == ("done", 8, 0, 0)


def test_what_a_member_writes_to_the_store_does_not_grow_with_the_batch(site):
    def record_size(members):
        Batch(map(Say, range(members)), **CALLBACKS).dispatch()
        return len(site.driver.scan("batch:", 1, reverse=True).popitem()[1])

    assert record_size(2000) - record_size(2) < 20


def test_a_long_chain_of_duplicates_ends_without_recursion(site, fake):
    Solo().dispatch(delay=600)
    Chain(*[Solo()] * 2000, Say("end")).dispatch()
    fake.drain()
    assert ran == ["end", "hello"]


class RandomFlow:
    """A random tree of flows, with what each of its jobs and callbacks should do."""

    def __init__(self, seed, lenient):
        self.lenient = lenient
        self.random, self.numbers = random.Random(seed), itertools.count()
        self.broken, self.required, self.possible, self.in_order = [], [], [], []
        self.flow, self.words = self.grow(3, top=True)

    def word(self, among):
        among.append(word := f"w{next(self.numbers)}")
        return word

    def grow(self, depth, top=False):
        kind = self.random.choice(
            ["chain", "batch"] + ["job"] * (0 if top else 2 if depth else 999)
        )
        if kind == "job":
            if self.random.random() < 0.2:
                return Boom(word := self.word(self.broken)), [f"{word} mended"]
            return Say(word := self.word(self.required)), [word]
        parts = [self.grow(max(depth - 1, 0)) for _ in range(self.random.randrange(top, 4))]
        flows, words = [flow for flow, _ in parts], [w for _, some in parts for w in some]
        catch = Say(self.word(self.possible))
        if kind == "chain":
            self.in_order += itertools.combinations([some for _, some in parts], 2)
            return Chain(*flows, catch=catch), words
        then, finally_ = self.word(self.required), self.word(self.required)
        self.in_order.append((words, [then]))
        options = {"then": Say(then), "catch": catch, "finally_": Say(finally_)}
        return Batch(flows, allow_failures=self.lenient, **options), words


def work_in_any_order(site, shuffle):
    while jobs := site.claim(100):
        shuffle(jobs)
        for job in jobs:
            site.finish(job)


@pytest.mark.parametrize("allow_failures", [False, True])
def test_random_nested_flows_end_with_each_job_and_callback_run_once(site, allow_failures):
    for seed in range(60):
        ran.clear()
        tree = RandomFlow(seed, allow_failures)
        with site.queue.fake():
            handle = tree.flow.dispatch()
            work_in_any_order(site, tree.random.shuffle)
            assert handle.state != "running", seed
            ran.extend(tree.broken)
            site.admin.retry(site.admin.ids("failed"))
            work_in_any_order(site, tree.random.shuffle)
            batches, cancelled = site.admin.batches(), site.jobs("cancelled")
            assert site.counts().keys() <= {"cancelled"}, seed
            assert {(batch.pending, batch.failed) for batch in batches} <= {(0, 0)}, seed
            assert site.driver.scan("chain:") == site.driver.scan("step:") == {}, seed
        assert len(ran) == len(set(ran)), seed
        if not cancelled:
            assert {*tree.required, *tree.words} <= set(ran), seed
        if not (cancelled or (allow_failures and tree.broken)):
            for early, late in tree.in_order:
                pairs = itertools.product(early, late)
                assert all(ran.index(a) < ran.index(b) for a, b in pairs), seed


@everywhere
def test_a_failed_member_of_a_cancelled_batch_stays_failed(site):
    handle = Batch([Boom(), Say()], allow_failures=True).dispatch()
    assert site.step() == "failed"
    site.queue.find_batch(handle.id).cancel()
    assert site.queue.find_batch(handle.id).retry_failed() == 0
    site.work()
    (failed,) = site.jobs("failed")
    assert "It broke." in failed.traceback


@pytest.mark.parametrize("whole_batch", [True, False])
def test_jobs_that_another_of_their_claim_cancels_do_not_start(site, whole_batch):
    class Quit(Job):
        def handle(self):
            if whole_batch:
                self.batch.cancel()
            else:
                site.admin.cancel(job.id for job in claim[2:])

    Batch([Say(1), Quit(), Say(2), Say(3)]).dispatch()
    claim, cache = site.claim(4), ClaimCache()
    kinds = [Attempt(site.setup, job, cache=cache).run().kind for job in claim]
    assert (kinds, ran) == (["done", "done", "cancelled", "cancelled"], [1])


@everywhere
def test_a_chain_whose_failed_batch_is_pruned_leaves_no_records(site):
    handle = Chain(Batch([Boom(), Say()]), Say()).dispatch()
    assert site.step() == "failed"
    site.admin.forget(site.admin.ids("failed"))
    site.work()
    site.admin.prune_batches(0)
    assert (site.driver.scan("chain:"), site.driver.scan("step:")) == ({}, {})
    assert handle.state == "failed"
