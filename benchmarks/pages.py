"""The app with its dashboard, and a store that is as full as the dashboard has to cope with."""

import random

from flask_queueing import Batch
from flask_queueing.app.drafts import draft
from flask_queueing.app.runtime import current_runtime
from flask_queueing.format.failures import describe
from flask_queueing.format.outcomes import Ending, Failed
from flask_queueing.monitoring.recorder import Recorder
from flask_queueing.monitoring.series import SPANS, Series, histogram
from flask_queueing.rules.settling import settle
from flask_queueing.support.chunks import chunks

from .ours import CHUNK, Tiny, app, first_id, install, queue

__all__ = ["app", "first_id", "install"]

QUEUES = ["default", "emails", "reports"]
ERRORS = [ConnectionError, TimeoutError, KeyError, ValueError, OSError]
JOB_CLASSES = 30

app.register_blueprint(queue.dashboard(authorize=lambda: True))
queue.schedule(Tiny(0), cron="30 2 * * *")


def fill(waiting, failed):
    driver, recorder = current_runtime().driver(), Recorder()
    for number, numbers in enumerate(chunks(range(failed), CHUNK)):
        name = _push(number, numbers)
        error = ERRORS[number % len(ERRORS)]("The server is down.")
        outcome = Ending(Failed(describe(error)), driver.now(), 0.01)
        while jobs := driver.claim(name, CHUNK, "benchmark"):
            settle(driver, [(job, outcome) for job in jobs])
            recorder.record([(job, job.read_payload(), outcome) for job in jobs], 0)
    recorder.flush(driver)
    for number, numbers in enumerate(chunks(range(waiting), CHUNK)):
        _push(number, numbers)
    for number in range(100):
        Batch([Tiny(number)], name=f"Batch {number}").dispatch()
        Tiny(number).dispatch(delay=86_400)
    driver.transact(_write_a_busy_week)


def large_batch(size):
    return Batch(map(Tiny, range(size)), name="Large").dispatch().id


def _push(number, numbers):
    runtime, name = current_runtime(), QUEUES[number % len(QUEUES)]
    runtime.driver().push([draft(runtime, Tiny(each), name).build() for each in numbers])
    return name


def _write_a_busy_week(tx):
    times = random.Random(0)
    spread = histogram(times.lognormvariate(-1, 1) for _ in range(1000))
    series = Series(990, 20, 10, 600, 600, spread, spread)
    busy = {f"{QUEUES[n % len(QUEUES)]} app:Job{n}": series for n in range(JOB_CLASSES)}
    for span in SPANS.values():
        for start in span.starts(tx.now):
            tx.put(span.key(start), busy)
