"""What real apps bring along: pydantic models, mail, and schedules that their users save."""

import time

from benchmarks import producer
from benchmarks.rig import new_rig
from tests.shop.smtp import SmtpServer

from .footprint import idle_percent

MODULE = "benchmarks.extras"


def time_lines(store, numbers, kind, count):
    with new_rig(store, MODULE) as rig:
        dispatch = rig.produce(producer.per_second, "with_lines", numbers, kind, count)
        with rig.worker():
            return {"Dispatch": dispatch, "Drain": rig.drain_rate(numbers)}


def pydantic(run):
    for store in run.stores:
        for count, jobs in (1, 5000), (100, 500):
            numbers = range(run.size(jobs))
            ours, plain = (
                run.median(time_lines, store, numbers, kind, count) for kind in ("pydantic", "dict")
            )
            for key, rate in ours.items():
                name = f"{key}, pydantic models in a list of {count}, jobs/s"
                run.ratio(name, store, rate, "dicts", plain[key])


def time_mail(store, numbers):
    with SmtpServer() as smtp:
        env = {f"FLASK_{name}": str(value).lower() for name, value in smtp.settings.items()}
        with new_rig(store, MODULE, **env) as rig, rig.worker():
            bare = rig.produce(producer.per_second, "send_mails", numbers)
            with rig.holding():
                rig.call("queue_mails", numbers)
            start = time.monotonic()
            rig.wait(lambda: len(smtp.mails) == 2 * len(numbers))
            return {"bare": bare, "queued": len(numbers) / (time.monotonic() - start)}


def mail(run):
    for store in run.stores:
        found = run.median(time_mail, store, range(run.size(500)))
        run.ratio("Mails a second", store, found["queued"], "`mail.send`", found["bare"])


def time_schedules(run, store, count):
    with new_rig(store, MODULE) as rig:
        saved = rig.produce(producer.per_second, "save_schedules", range(count))
        with rig.worker() as worker:
            rig.waits(rig.produce(producer.trickle, [0], gap=0))  # The worker is up.
            return {"saved": saved, "percent": idle_percent(worker, run.size(5, least=1))}


def schedules(run):
    count = run.options.backlog
    for store in run.stores:
        found = run.median(time_schedules, run, store, count)
        run.figure("Schedules saved a second, 1,000 to a commit", store, found["saved"])
        name = f"An idle worker with {count:,} saved schedules, % of a core"
        run.figure(name, store, found["percent"])
