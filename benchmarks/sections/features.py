"""Each feature at two sizes, to find what is slow and what grows faster than its input."""

from contextlib import ExitStack
from itertools import groupby
from typing import NamedTuple

from benchmarks import producer
from benchmarks.report import print_table
from benchmarks.rig import GATE, WORK, new_rig


class Crew(NamedTuple):
    workers: int = 1
    flags: str = ""
    jobs_at_once: int = 1


class Workload(NamedTuple):
    title: str
    function: str  # in `benchmarks.ours`
    args: tuple = ()
    size: int = 300
    crew: Crew = Crew()


WORKLOADS = [
    Workload("Plain", "dispatch_many", size=1000),
    Workload("A model argument", "with_model"),
    Workload("A list of 1,000 models", "with_1000_models", size=10),
    Workload("100 KB of text", "with_100_kb", size=50),
    Workload("100 KB of dicts", "with_100_kb_of_dicts", size=20),
    Workload("Unique", "unique"),
    Workload("`once`", "idempotent", size=100),
    Workload("One retry each", "retried", size=100),
    Workload("`WithoutOverlapping`, a key each", "guarded", ("own lock",), size=100),
    Workload("`WithoutOverlapping`, one key", "guarded", ("one lock",), size=100),
    Workload("`RateLimited`", "guarded", ("rate",), size=100),
    Workload("`ThrottlesExceptions`", "guarded", ("throttle",), size=100),
    Workload("`FailOnException`", "guarded", ("fail",)),
    Workload("`Skip`", "guarded", ("skip",)),
    Workload("Queued listeners, dispatched singly", "events", size=100),
    Workload("Chains of 10", "chains", (10,), size=100),
    Workload("One chain", "chains", size=30),
    Workload("One batch", "batch"),
    Workload("100 queues, dispatched singly", "on_100_queues", size=200),
    Workload("5,000 queues", "on_5000_queues", size=500),
    Workload("`step.gather` of 100", "gathered", size=100),
    Workload("`step.wait_for`, until an event comes", "waiting", size=100),
    Workload("`bulk = 100`", "in_bulk", size=1000),
    Workload("2 workers", "dispatch_many", size=1000, crew=Crew(2, "", 2)),
    Workload("4 workers", "dispatch_many", size=1000, crew=Crew(4, "", 4)),
    Workload("20 workers", "dispatch_many", size=2000, crew=Crew(20, "", 20)),
    Workload("`--processes 4`", "dispatch_many", size=1000, crew=Crew(1, "--processes 4", 4)),
    Workload("`--threads 4`", "dispatch_many", size=1000, crew=Crew(1, "--threads 4", 4)),
]


def time_workload(rig, workload, count):
    numbers = range(count)
    rig.board.wipe(numbers)
    with rig.holding(workload.crew.jobs_at_once):
        dispatch = rig.produce(producer.per_second, workload.function, numbers, *workload.args)
    rig.wait_for_jobs(numbers)
    # From the gate, because a first attempt that fails leaves no stamp.
    seconds = rig.board.starts(numbers)[-1] - rig.board.times[GATE]
    return {"dispatch": dispatch, "drain": count / seconds}


def rows(run, store):
    chosen = [workload for workload in WORKLOADS if run.wants(workload.title)]
    for crew, workloads in groupby(chosen, lambda workload: workload.crew):
        with new_rig(store) as rig, ExitStack() as workers:
            for _ in range(crew.workers):
                workers.enter_context(rig.worker(f"{WORK} {crew.flags}"))
            for workload in workloads:
                count = run.size(workload.size)
                small = run.median(time_workload, rig, workload, count)
                large = run.median(time_workload, rig, workload, 10 * count)
                figures = [each[key] for key in ("dispatch", "drain") for each in (small, large)]
                yield [workload.title, count, *figures]


def features(run):
    headings = ["Workload", "Jobs", "Dispatch", "at 10x", "Drain", "at 10x"]
    for store in run.stores:
        print_table(f"Features on {store}, jobs a second", headings, rows(run, store))
