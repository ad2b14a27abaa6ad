"""Claiming many jobs at once must not delay an urgent one, or park work behind a slow one."""

from itertools import pairwise

from benchmarks import producer
from benchmarks.rig import WORK, new_rig

URGENT_FIRST = f"{WORK} --queue urgent,default"
SLOW_MS = 20
# What a worker may add: noticing, handing back and claiming again.
LEEWAY_MS = 50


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
        run.limit(measure, store, wait, f"< {SLOW_MS + LEEWAY_MS}")
        pause = run.median(time_parked, store)["pause"]
        measure = "Longest pause of two workers around a 1.5 s job, ms"
        run.limit(measure, store, pause, f"< {4 * LEEWAY_MS}")
