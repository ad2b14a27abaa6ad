import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from queue import SimpleQueue

import sqlalchemy as sa
from msgspec import Raw

from flask_queueing.format.payload import FORMAT, Payload
from tests.support.payloads import new_job
from tests.support.waiting import PATIENCE


def some_job(queue="default"):
    return new_job(Payload(FORMAT, "app:Job", Raw(b"{}")), "Job", queue)


@contextmanager
def outsider(url):
    """A connection in autocommit mode that has nothing to do with the app."""
    engine = sa.create_engine(url, isolation_level="AUTOCOMMIT", poolclass=sa.NullPool)
    with engine.connect() as connection:
        yield connection


def execute(url, *statements):
    """Returns the first column of the last statement's rows."""
    with outsider(url) as connection:
        for statement in statements:
            result = connection.execute(sa.text(statement))
        return result.scalars().all() if result.returns_rows else None


@contextmanager
def listening(driver):
    """Listen as an idle worker does. Gives a function that waits for the next hint."""
    hints, stop = SimpleQueue(), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        listener = pool.submit(driver.listen, hints.put, stop)
        try:
            assert hints.get(timeout=PATIENCE) == ""  # It has begun.
            yield lambda: hints.get(timeout=PATIENCE)
        finally:
            stop.set()
        listener.result()
