"""Sharing workers.

Claiming many jobs at once must not delay an urgent one, or park work behind a slow one. Priorities
and fair keys must cost little, however many there are.
"""

from itertools import pairwise

from benchmarks import producer
from benchmarks.board import rate
from benchmarks.report import print_table
from benchmarks.rig import WORK, new_rig

URGENT_FIRST = f"{WORK} --queue urgent,default"
SLOW_MS = 20

TENANTS = "benchmarks.tenants"
# Each is a title, a number of fair keys and a number of priorities.
MIXES = [
    ("Plain", 0, 0),
    ("3 priorities", 0, 3),
    ("1 key", 1, 0),
    ("100 keys", 100, 0),
    ("10,000 keys", 10_000, 0),
]


def time_urgent(store):
    """Slow jobs follow tiny ones, so they are met by a worker that has learnt to claim many."""
    tiny, slow, urgent = range(3000), range(3000, 3200), range(3200, 3230)
    with new_rig(store) as rig, rig.worker(URGENT_FIRST):
        with rig.holding():
            rig.call("dispatch_many", tiny)
            rig.call("slow", slow, SLOW_MS / 1000)
        waits = rig.waits(rig.produce(producer.trickle, urgent, 0.03, "urgent"))
    return {"wait": max(waits)}


def time_parked(store):
    before, slow, after = range(3000), [3000], range(3001, 6000)
    with new_rig(store) as rig, rig.worker(), rig.worker():
        with rig.holding(2):
            rig.call("dispatch_many", before)
            rig.call("slow", slow, 1.5)
            rig.call("dispatch_many", after)
        rig.wait_for_jobs(range(6000))
        starts = rig.board.starts(range(6000))
    return {"pause": 1000 * max(later - earlier for earlier, later in pairwise(starts))}


def fairness(run):
    for store in run.stores:
        wait = run.median(time_urgent, store)["wait"]
        measure = f"Longest wait of an urgent job among {SLOW_MS} ms jobs, ms"
        run.figure(measure, store, wait)
        pause = run.median(time_parked, store)["pause"]
        measure = "Longest pause of two workers around a 1.5 s job, ms"
        run.figure(measure, store, pause)


def time_mix(rig, count, keys, priorities):
    numbers = range(count)
    rig.board.wipe(numbers)
    with rig.holding():
        dispatch = rig.produce(producer.per_second, "ranked", numbers, keys, priorities)
    rig.wait_for_jobs(numbers)
    return {"dispatch": dispatch, "drain": rate(rig.board.starts(numbers))}


def count_ahead_of_a_newcomer(rig, backlog):
    numbers = range(backlog + 1)
    rig.board.wipe(numbers)
    with rig.holding():
        rig.call("ranked", range(backlog), 1, 0)
        rig.call("newcomer", backlog)
    rig.wait_for_jobs([backlog])
    return sum(start < rig.board.times[backlog] for start in rig.board.starts(numbers))


def tenants(run):
    count, backlog = run.size(30_000), run.options.backlog
    for store in run.stores:
        with new_rig(store, TENANTS) as rig, rig.worker():
            rates = {title: run.median(time_mix, rig, count, *mix) for title, *mix in MIXES}
            ahead = count_ahead_of_a_newcomer(rig, backlog)
        rows = [[title, each["dispatch"], each["drain"]] for title, each in rates.items()]
        title = f"{count:,} jobs with priorities and fair keys on {store}, jobs a second"
        print_table(title, ["Jobs", "Dispatch", "Drain"], rows)
        slowdown = rates["1 key"]["drain"] / rates["10,000 keys"]["drain"]
        run.figure("Time to drain 10,000 fair keys, against one", store, slowdown)
        measure = f"Jobs that start before another tenant's, out of {backlog:,}"
        run.figure(measure, store, ahead)
