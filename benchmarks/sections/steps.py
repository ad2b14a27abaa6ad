"""Durable steps: many of them, a long loop, and a crowd of jobs that wait."""

import time

from benchmarks.board import BEGAN, ENDED, PAUSED, RESUMED, TENTH
from benchmarks.rig import new_rig

from .footprint import idle_percent, megabytes, time_drain, tree

MODULE = "benchmarks.steps"


def time_checkpoints(store, count):
    with new_rig(store, MODULE) as rig, rig.worker():
        rig.call("many_steps", count)
        rig.wait_for_jobs([ENDED])
        times = rig.board.times
        return {
            "rate": count / (times[PAUSED] - times[BEGAN]),
            "replay": 1e6 * (times[ENDED] - times[RESUMED]) / count,
        }


def checkpoints(run):
    count = run.size(10_000, least=100)
    for store in run.stores:
        few, many = (run.median(time_checkpoints, store, n) for n in (count // 10, count))
        against = f"with {count // 10:,}"
        name = f"Checkpoints a second, in a job with {count:,}"
        run.ratio(name, store, many["rate"], against, few["rate"])
        name = f"Replaying one of {count:,} steps, µs"
        run.ratio(name, store, many["replay"], against, few["replay"])


def time_loop(store, rows):
    with new_rig(store, MODULE) as rig:
        rig.call("add_orders", rows)
        bare = rows / rig.call("renumber_in_a_bare_loop")
        rig.call("renumber", rows)
        with rig.worker() as worker:
            rig.wait_for_jobs([TENTH])
            early = megabytes(*tree(worker))
            rig.wait_for_jobs([ENDED])
            late = megabytes(*tree(worker))
        rate = rows / (rig.board.times[ENDED] - rig.board.times[BEGAN])
    return {"bare": bare, "rate": rate, "early": early, "late": late}


def loop(run):
    rows = run.size(200_000, least=1000)
    for store in run.stores:
        found = run.median(time_loop, store, rows)
        name = f"`step.each` over {rows:,} rows, rows/s"
        run.ratio(name, store, found["rate"], "a bare loop", found["bare"])
        name = "Worker's memory at the loop's end, MB"
        run.ratio(name, store, found["late"], "after a tenth", found["early"])


def time_beside_sleepers(store, numbers, crowd, seconds):
    sleeping = range(len(numbers), len(numbers) + crowd)
    with new_rig(store, MODULE) as rig, rig.worker() as worker:
        rig.call("wait", sleeping)
        rig.wait_for_jobs(sleeping)
        time.sleep(2)  # The worker stores its last outcomes and its metrics.
        percent = idle_percent(worker, seconds)
        with rig.holding():
            rig.call("dispatch_many", numbers)
        return {"percent": percent, "rate": rig.drain_rate(numbers)}


def sleepers(run):
    numbers, crowd = range(run.size(10_000)), run.size(10_000)
    for store in run.stores:
        alone = run.median(time_drain, store, numbers)["rate"]
        found = run.median(time_beside_sleepers, store, numbers, crowd, run.size(5, least=1))
        name = f"Drain beside {crowd:,} sleeping or waiting, jobs/s"
        run.ratio(name, store, found["rate"], "with none", alone)
        run.figure("An idle worker beside them, % of a core", store, found["percent"])
