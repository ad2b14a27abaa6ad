"""A worker with nothing to do, and a worker with far too much."""

import time
from functools import partial

import psutil

from benchmarks import producer
from benchmarks.rig import OURS, new_rig

IMPORT_ONLY = f"import {OURS}, time; print('imported', flush=True); time.sleep(60)"


def tree(worker):
    return [psutil.Process(worker.pid), *worker.descendants()]


def cpu_seconds(worker):
    return sum(sum(process.cpu_times()[:2]) for process in tree(worker))


def idle_percent(worker, seconds):
    before = cpu_seconds(worker)
    time.sleep(seconds)
    return 100 * (cpu_seconds(worker) - before) / seconds


def megabytes(*processes):
    return sum(process.memory_info().rss for process in processes) / 2**20


def time_idling(run, store):
    seconds = run.size(10, least=1)
    with new_rig(store) as rig, rig.worker() as worker:
        rig.waits(rig.produce(producer.trickle, [0], gap=0))  # The worker is up.
        return {"percent": idle_percent(worker, seconds)}


def idle(run):
    for store in run.stores:
        percent = run.median(time_idling, run, store)["percent"]
        run.figure("An idle worker, % of a core", store, percent)


def time_drain(store, numbers, crowd=0, kind=None):
    with new_rig(store) as rig:
        if crowd:
            rig.call(f"store_{kind}", crowd)
        rig.call("dispatch_many", numbers)
        with rig.worker():
            return {"rate": rig.drain_rate(numbers)}


def crowded(run, kind, measure):
    """Note each store's drain beside a crowd of `kind` jobs, and return all the figures."""
    numbers = range(run.size(10_000))
    crowd = run.size(run.options.backlog, least=2 * len(numbers))
    results = []
    for store in run.stores:
        small = run.median(time_drain, store, numbers)["rate"]
        large = run.median(measure, store, numbers, crowd)
        name = f"Drain with {crowd:,} {kind}, jobs/s"
        run.ratio(name, store, large["rate"], f"with {len(numbers):,}", small)
        results.append((store, crowd, large))
    return results


def time_long_backlog(store, numbers, crowd):
    # A hundred jobs share a slot, or the board's own pages would show as growth.
    rest = [len(numbers) + number // 100 for number in range(crowd - len(numbers))]
    with new_rig(store) as rig:
        rig.call("dispatch_many", [*numbers, *rest])
        with rig.worker() as worker:
            rate = rig.drain_rate(numbers)
            rig.wait_for_jobs([rest[len(rest) // 10]])
            early = megabytes(*tree(worker))
            rig.wait_for_jobs([rest[-1]])
            late, supervisor = megabytes(*tree(worker)), megabytes(tree(worker)[0])
        app = rig.cli.spawn("python", "-c", IMPORT_ONLY)
        app.wait_for_output("imported")
        imported = megabytes(*tree(app))
    return {"rate": rate, "early": early, "late": late, "supervisor": supervisor, "app": imported}


def waiting(run):
    for store, crowd, size in crowded(run, "waiting", time_long_backlog):
        name = f"Worker's memory after {crowd:,} jobs, MB"
        run.ratio(name, store, size["late"], "after a tenth", size["early"])
        name = "Supervisor's memory, MB"
        run.ratio(name, store, size["supervisor"], "the app imported", size["app"])


def delayed(run):
    crowded(run, "delayed", partial(time_drain, kind="delayed"))


def failed(run):
    crowded(run, "failed", partial(time_drain, kind="failed"))
