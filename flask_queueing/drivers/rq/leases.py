"""The lease of a job that a stock `rq worker` runs. When it ends, our workers rescue the job."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ...errors import QueueError
from .layout import key_of
from .link import Link

LEASE = 90  # seconds, as in RQ
RENEW_EVERY = 30.0


@contextmanager
def renewed(link: Link, job_id: str, queue: str) -> Iterator[None]:
    """Renew a job's lease from the process that runs it.

    RQ does that from the parent process, which the job's own can outlive, and its `SimpleWorker`
    does not do it at all.
    """
    stop = threading.Event()

    def renew_until_stopped() -> None:
        while not stop.wait(RENEW_EVERY):
            with suppress(QueueError):
                _renew(link, job_id, queue)

    threading.Thread(target=renew_until_stopped, daemon=True).start()
    try:
        yield
    finally:
        stop.set()


def _renew(link: Link, job_id: str, queue: str) -> None:
    registry = key_of("running", queue)
    with link.client() as redis:
        for entry, _ in redis.zscan_iter(registry, match=f"{job_id}:*"):
            redis.zadd(registry, {entry: link.now() + LEASE}, xx=True, gt=True)
