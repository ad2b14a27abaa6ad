"""Ours beside the other queues on jobs that do something: the same code, and one worker each."""

from functools import cache, partial
from typing import NamedTuple

from benchmarks import producer
from benchmarks.report import print_table
from benchmarks.rig import WORK, new_rig

from .comparison import PEERS, Contender, peer

EVERY_STORE = ("sqlite", "postgresql", "redis", "mariadb")
OURS = Contender("benchmarks.ours_at_work", EVERY_STORE, WORK)
BARE_LOOP = Contender("benchmarks.accounts", EVERY_STORE, "python -m benchmarks.accounts")
FURTHER_PEERS = {
    "dbos": peer("dbos", ("sqlite", "postgresql"), "python -m {}"),
    "saq": peer("saq", ("redis",), "python -m {}"),
    "taskiq": peer(
        "taskiq",
        ("redis",),
        "taskiq worker {}:broker --workers 1 --max-async-tasks 2000 --max-prefetch 2000 "
        "--log-level WARNING",
    ),
}


class Workload(NamedTuple):
    title: str
    queue: str  # the function that queues it. A module without one runs the jobs by itself.
    jobs: int
    writes: int  # in each job
    peers: tuple[str, ...]
    flags: str = ""  # for our worker


ONE_WRITE = Workload("Load, change, commit", "queue_writes", 3000, 1, ("huey", "pgqueuer"))
# No peer has anything like it, so they are timed on the same jobs one at a time.
BULK = Workload("The same with `bulk = 100`", "queue_bulk_writes", 30_000, 1, ONE_WRITE.peers)
WORKLOADS = [
    ONE_WRITE,
    BULK,
    Workload("The same under a lock, 200 keys", "queue_locked_writes", 2000, 1, ("huey",)),
    Workload("Five such writes as steps", "queue_steps", 400, 5, ("dbos",)),
    Workload(
        "Await 100 ms, 2,000 in flight",
        "queue_calls",
        10_000,
        0,
        ("pgqueuer", "saq", "taskiq"),
        " --tasks 2000",
    ),
]


def time_workload(run, store, workload, contender):
    numbers = range(run.size(workload.jobs))
    expected = len(numbers) * workload.writes
    data_store = "postgresql" if store == "redis" else None
    with new_rig(store, contender.module, data_store, BENCHMARK_JOBS=str(len(numbers))) as rig:
        total_points = partial(rig.produce, producer.call_in, BARE_LOOP.module, "total_points")
        rig.produce(producer.call_in, BARE_LOOP.module, "open_accounts")
        if rig.produce(producer.has, workload.queue):
            rig.call(workload.queue, numbers)
        with rig.worker(contender.worker):
            rate = rig.drain_rate(numbers)
            rig.wait(lambda: total_points() >= expected)
        assert total_points() == expected, f"{contender.module} has repeated a write."
    return rate * max(workload.writes, 1)


def contenders(run, store, workload):
    peers = {name: (PEERS | FURTHER_PEERS)[name] for name in workload.peers}
    found = {"ours": OURS._replace(worker=WORK + workload.flags)}
    found |= {n: p for n, p in peers.items() if n in run.options.peers and store in p.stores}
    return found | {"a bare loop": BARE_LOOP} if workload is ONE_WRITE else found


def median_rates(run, store, workload, chosen):
    """The queues take turns, so that a slow spell of the machine hits them all alike."""

    def one_round():
        return {name: time_workload(run, store, workload, each) for name, each in chosen.items()}

    return run.median(one_round)


def real_work(run):
    @cache
    def rates_on(store, workload):
        chosen = contenders(run, store, workload)
        if workload is not BULK:
            return median_rates(run, store, workload, chosen)
        singly = {name: rates_on(store, ONE_WRITE)[name] for name in chosen}
        return singly | median_rates(run, store, workload, {"ours": chosen["ours"]})

    rows = []
    for workload in filter(lambda each: run.wants(each.title), WORKLOADS):
        for store in run.stores:
            rates = rates_on(store, workload)
            rows += [[workload.title, store, name, rate] for name, rate in rates.items()]
            if rivals := rates.keys() & workload.peers:
                best = max(rivals, key=rates.get)
                run.ratio(workload.title, store, rates["ours"], best, rates[best])
    print_table("Jobs or steps a second", ["Work", "Store", "Queue", "Rate"], rows)
