"""Jobs with a priority and a fair key, for the tests that drive a store directly."""

from msgspec import Raw

from flask_queueing.drivers.base import Move
from flask_queueing.format.payload import FORMAT, Extras, Payload, encode_payload, rank_of
from flask_queueing.format.stored import NewJob
from flask_queueing.support.ids import new_id

TOKEN = "one.0.1"


def ranked_job(key="", priority=0, queue="default", args=b"{}", **fields):
    extras = Extras(priority=priority, fair_key=key) if key or priority else None
    payload = encode_payload(Payload(FORMAT, "app:Job", Raw(args), extras=extras))
    return NewJob(new_id(), queue, f"Job {key}", payload, 60, **fields)


def push(driver, keys, priority=0, **fields):
    """A job for each key. In a string, each letter is a key, and "-" stands for none."""
    jobs = [ranked_job(key.strip("-"), priority, **fields) for key in keys]
    driver.push(jobs)
    return ids(jobs)


def claim(driver, limit=1, queue="default"):
    driver.poll()
    return driver.claim(queue, limit, TOKEN)


def drain(driver, limit=1):
    jobs = []
    while claimed := claim(driver, limit):
        assert len(claimed) <= limit
        jobs += claimed
    return jobs


def move(driver, jobs, state, **fields):
    driver.transact(lambda tx: [tx.move(Move(job, state, **fields)) for job in jobs])


def ids(jobs):
    return [job.id for job in jobs]


def keys(jobs):
    return [rank_of(job.payload)[1] or "-" for job in jobs]


def assert_turns_are_taken(order):
    """Between two turns of a key, each other key that still has jobs gets exactly one."""
    last_turn = {key: position for position, key in enumerate(order)}
    previous = {}
    for position, key in enumerate(order):
        between = order[previous.get(key, -1) + 1 : position]
        assert len(set(between)) == len(between), order
        if key in previous:
            waiting = {other for other, last in last_turn.items() if last > position}
            assert waiting <= {key, *between}, order
        previous[key] = position
