"""Every page of the dashboard on a crowded store, and what metrics cost a worker."""

import time
from http.client import HTTPConnection
from statistics import median

from benchmarks.report import print_table
from benchmarks.rig import OURS, new_rig
from tests.support import free_port

PAGES = [
    "/",
    "/?span=day",
    "/?span=week",
    "/?queue=emails",
    "/?job=Job1",
    "/queues",
    "/workers",
    "/jobs",
    "/jobs?queue=reports",
    "/jobs?start=10000",
    "/jobs?q=Tiny",
    "/jobs?q=Order:42",
    "/jobs?q=Order:42&start={half}&after={middle}",
    "/jobs?state=delayed",
    "/jobs?state=running",
    "/jobs?state=recent",
    "/jobs?state=failed",
    "/jobs?state=failed&q=Order:42",
    "/jobs?state=failed&group=Tiny|ConnectionError",
    "/jobs/{failed}",
    "/search?q=Tiny",
    "/search?q=Order:42",
    "/failures",
    "/batches",
    "/schedules",
    "/events",
    "/batches/{batch}",
    "/batches/{batch}?state=pending",
    "/metrics",
]
REQUESTS = 7


def fetch(port, path):
    """Milliseconds until the whole answer has arrived."""
    connection = HTTPConnection("127.0.0.1", port)
    start = time.perf_counter()
    connection.request("GET", path)
    response = connection.getresponse()
    response.read()
    milliseconds = 1000 * (time.perf_counter() - start)
    connection.close()
    assert response.status == 200, f"{path} answered {response.status}"
    return milliseconds


def time_pages(store, waiting, failed):
    with new_rig(store, "benchmarks.pages") as rig:
        rig.call("fill", waiting, failed)
        values = {"failed": rig.call("first_id", "failed"), "half": waiting // 2}
        values["middle"] = rig.call("first_id", "queued", waiting // 2 - 1)
        values["batch"] = rig.call("large_batch", failed)
        port = free_port()
        rig.cli.spawn("flask", "run", "--port", str(port)).wait_for_output("Running on")
        return {
            page: median(fetch(port, page.format(**values)) for _ in range(REQUESTS))
            for page in PAGES
        }


def pages(run):
    waiting, failed = run.size(1_000_000), run.size(100_000)
    columns = [run.median(time_pages, store, waiting, failed) for store in run.stores]
    print_table(
        f"Milliseconds a page, with {waiting:,} jobs waiting and {failed:,} failed",
        ["Page", *run.stores],
        [
            [f"`{page}`".replace("|", r"\|"), *(column[page] for column in columns)]
            for page in PAGES
        ],
    )
    for store, column in zip(run.stores, columns, strict=True):
        run.figure("The slowest page, ms", store, max(map(column.get, PAGES)))


def time_drains(store, numbers):
    """One right after the other, so that both meet the same machine."""
    rates = {}
    for name, module in (("with", OURS), ("without", "benchmarks.unmetered")):
        with new_rig(store, module) as rig:
            rig.call("dispatch_many", numbers)
            with rig.worker():
                rates[name] = rig.drain_rate(numbers)
    return rates


def metrics(run):
    numbers = range(run.size(100_000))  # Enough to take in several flushes.
    for store in run.stores:
        rates = run.median(time_drains, store, numbers)
        measure = "Drain with metrics, jobs/s"
        run.ratio(measure, store, rates["with"], "without", rates["without"])
