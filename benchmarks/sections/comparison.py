"""Ours beside the other queues: the same app, job, backlog and server settings, one worker each."""

from statistics import median
from typing import NamedTuple

from benchmarks import producer
from benchmarks.report import print_table
from benchmarks.rig import OURS, WORK, new_rig

# A slow worker is timed on the start of the backlog only.
DRAIN_SECONDS = 4


class Contender(NamedTuple):
    module: str
    stores: tuple[str, ...]
    worker: str


def peer(module, stores, worker):
    module = f"benchmarks.peers.{module}"
    return Contender(module, stores, worker.format(module))


RQ_WORKER = "rq worker --config {} --serializer json --quiet"
PEERS = {
    "rq": peer("rq", ("redis",), RQ_WORKER),
    "rq-simple": peer("rq", ("redis",), f"{RQ_WORKER} --worker-class rq.worker.SimpleWorker"),
    "celery": peer(
        "celery",
        ("redis",),
        "celery --app {} worker --pool solo --without-gossip --without-mingle --without-heartbeat",
    ),
    "dramatiq": peer("dramatiq", ("redis",), "dramatiq {} --processes 1"),
    "huey": peer("huey", ("sqlite", "postgresql", "redis"), "huey_consumer {}.huey --quiet"),
    "procrastinate": peer(
        "procrastinate", ("postgresql",), "procrastinate --log-level warning --app {}.app worker"
    ),
    "pgqueuer": peer("pgqueuer", ("postgresql",), "python -m {}"),
}


def contenders(run, store):
    chosen = {n: p for n, p in PEERS.items() if n in run.options.peers and store in p.stores}
    return {"ours": Contender(OURS, (store,), WORK), **chosen}


def side_by_side(run, title, measure, headings):
    """Print a table, and return `{store: {contender: figures}}`."""
    results = {
        store: {
            name: run.median(measure, run, store, contender)
            for name, contender in contenders(run, store).items()
        }
        for store in run.stores
    }
    rows = [
        [store, name, *map(figures.get, headings)]
        for store, by_name in results.items()
        for name, figures in by_name.items()
    ]
    print_table(title, ["Store", "Queue", *headings], rows)
    return results


def compare(run, measure, store, figures, key, *, best=max):
    """Note ours against the best figure among the peers that ran."""
    if ran := figures.keys() & PEERS.keys():
        name = best(ran, key=lambda name: figures[name][key])
        run.ratio(measure, store, figures["ours"][key], name, figures[name][key])


def time_throughput(run, store, contender):
    numbers = range(run.size(10_000))
    with new_rig(store, contender.module) as rig:
        rig.produce(producer.singly_per_second, [len(numbers)])  # Connects.
        dispatch = rig.produce(producer.singly_per_second, numbers)
        with rig.worker(contender.worker):
            return {"Dispatch": dispatch, "Drain": rig.drain_rate(numbers, DRAIN_SECONDS)}


def throughput(run):
    title = f"Jobs a second, with {run.size(10_000):,} jobs"
    results = side_by_side(run, title, time_throughput, ["Dispatch", "Drain"])
    for store, figures in results.items():
        compare(run, "Drain, jobs/s", store, figures, "Drain")
        compare(run, "One dispatch, jobs/s", store, figures, "Dispatch")


def time_many(run, store, module):
    with new_rig(store, module) as rig:
        rig.produce(producer.singly_per_second, [0])  # Connects.
        return {
            "singly": rig.produce(producer.singly_per_second, range(run.size(2_000))),
            "many": rig.produce(producer.per_second, "dispatch_many", range(run.size(20_000))),
        }


def many(run):
    measure = "`dispatch_many`, jobs/s"
    for store in run.stores:
        ours = run.median(time_many, run, store, OURS)
        if store == "redis":
            theirs = run.median(time_many, run, store, PEERS["rq"].module)
            run.ratio(measure, store, ours["many"], "rq `enqueue_many`", theirs["many"])
        else:
            run.ratio(measure, store, ours["many"], "one at a time", ours["singly"])


def time_pickup(run, store, contender):
    with new_rig(store, contender.module) as rig, rig.worker(contender.worker):
        rig.waits(rig.produce(producer.trickle, [0], gap=0))  # The worker is up.
        waits = rig.waits(rig.produce(producer.trickle, range(1, 1 + run.size(40)), gap=0.1))
    return {"p50": median(waits), "Slowest": max(waits)}


def pickup(run):
    title = "Milliseconds from dispatch to start, on an idle worker"
    for store, figures in side_by_side(run, title, time_pickup, ["p50", "Slowest"]).items():
        compare(run, "Pick-up p50, ms", store, figures, "p50", best=min)
