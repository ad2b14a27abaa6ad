"""The driver contract, over RQ's keys. A transaction starts again if what it read has changed."""

import random
import re
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from itertools import count, islice
from typing import Any, TypeVar

from ...batching import chunks
from ...errors import StoreUnavailable
from ...message import Failure, Message, State, Stored
from ...presence import WorkerInfo
from ..base import CLAIM_BYTES, CONTROL, ENDED, Driver, Poll, Transaction, matcher
from . import foreign, layout, windows, workers
from .changes import Optimist, push
from .layout import PREFIX
from .link import CHUNK, Link

T = TypeVar("T")


class RqDriver(Driver):
    def __init__(self, url: str) -> None:
        self.link = Link(url)
        self.address = self.link.address

    def transact(self, work: Callable[[Transaction], T]) -> T:
        for conflicts in count():
            attempt = Optimist(self)
            tx = Transaction(attempt)
            result = work(tx)
            if attempt.apply(tx.close()):
                break
            time.sleep(random.uniform(0, min(conflicts, 20) / 1000))
        return result

    def push(self, messages: Sequence[Message]) -> None:
        push(self.link, messages)

    def poll(self) -> Poll:
        control, suspended, *waits = self.link.run("poll", CONTROL)
        return Poll({name: float(wait) for name, wait in _pairs(waits)}, control, bool(suspended))

    def claim(self, queue: str, limit: int, token: str) -> list[Stored]:
        values = iter(self.link.run("claim", queue, min(limit, CHUNK), CLAIM_BYTES, token))
        jobs: list[Stored] = []
        for raw_id, data, notes, due in zip(values, values, values, values, strict=True):
            job_id = raw_id.decode()
            if due and (payload := layout.unwrap(data)):
                jobs.append(Stored(job_id, queue, payload, notes or b"", token, float(due)))
            else:
                jobs += self.jobs([job_id]).values()
        return jobs

    def claimed(self) -> dict[str, str]:
        keys = [layout.key_of("running", queue) for queue in self.queues()]
        replies = self.link.each(("ZRANGEBYSCORE", key, "+inf", "+inf") for key in keys)
        entries = (member.decode().partition(":") for members in replies for member in members)
        # The tokens of RQ's own workers have no dot.
        return {job_id: token for job_id, _, token in entries if "." in token}

    def now(self) -> float:
        with self.link.client() as redis:
            seconds, microseconds = redis.time()
        return float(seconds + microseconds / 1e6)

    def read(self, keys: Collection[str]) -> dict[str, bytes]:
        return dict(_pairs(self.link.run("read", list(keys))))

    def scan(
        self, prefix: str, limit: int | None = None, offset: int = 0, *, reverse: bool = False
    ) -> dict[str, bytes]:
        bounds = f"[{prefix}", f"({prefix}\U0010ffff"
        return dict(_pairs(self.link.run("read", (), *bounds, offset, limit or -1, reverse)))

    def jobs(self, ids: Collection[str]) -> dict[str, Stored]:
        return layout.read_jobs(self.fields(ids, layout.FIELDS))

    def match(self, prefix: str, limit: int) -> list[str]:
        start = f"{PREFIX}job:"
        pattern = re.sub(r"[][*?\\]", r"\\\g<0>", start + prefix) + "*"
        with self.link.client() as redis:
            ids = (key.decode()[len(start) :] for key in redis.scan_iter(pattern, count=20_000))
            return list(dict.fromkeys(islice((i for i in ids if ":" not in i), limit)))

    def counts(self) -> dict[str, dict[State, int]]:
        places = [(queue, state) for queue in self.queues() for state in layout.STATUS]
        counts: defaultdict[str, dict[State, int]] = defaultdict(dict)
        for (queue, state), size in zip(places, windows.sizes(self, places), strict=True):
            if size:
                counts[queue][state] = size
        return dict(counts)

    def labels(self, prefix: str) -> dict[str, int]:
        stale = True
        while stale:
            stale, *counts = self.link.run("labels", prefix, 2 * CHUNK)
        return {name: int(count) for name, count in _pairs(counts)}

    def browse(
        self,
        state: State,
        offset: int,
        limit: int,
        *,
        queue: str | None = None,
        label: str | None = None,
        text: str = "",
        mark: tuple[int, str] | None = None,
    ) -> tuple[list[str], int]:
        queues = self.queues() if queue is None else [queue]
        if label is not None:
            members = windows.labelled(self, state, label, offset, limit)
        else:
            pick = windows.latest if state in ENDED else windows.in_turn
            members = pick(self, state, queues, offset, limit)
        window = [member.decode().partition(":")[0] for member in members]
        if not text and label is None:
            return window, len(window)
        fits, wanted = matcher(text), layout.STATUS[state].encode()
        hashes = self.fields(window, ("status", "origin", "description"))
        found = [
            job_id
            for job_id, (status, origin, title) in hashes.items()
            if (label is None or (status == wanted and origin.decode() in queues))
            and fits(job_id, (title or b"").decode(errors="replace"))
        ]
        return found, len(window)

    def glance(self, ids: Collection[str]) -> list[tuple[str, float]]:
        hashes = self.fields(ids, ("description", "fq_due")).values()
        return [(title.decode(errors="replace"), float(due)) for title, due in hashes if due]

    def purge(self) -> bool:
        return bool(self.link.run("purge", CHUNK))

    def listen(self, wake: Callable[[str], None], stop: threading.Event) -> None:
        with self.link.client() as redis, redis.pubsub() as channel:
            channel.subscribe(f"{PREFIX}fq:wake")
            while not stop.is_set():
                if hint := channel.get_message(timeout=1):
                    wake(hint["data"].decode() if hint["type"] == "message" else "")

    def announce(self, worker: WorkerInfo, ttl: float) -> None:
        with suppress(StoreUnavailable):  # It is only for show, and a full Redis refuses it.
            workers.announce(self.link, worker, self.queues(), ttl)

    def retire(self, worker_id: str) -> None:
        workers.retire(self.link, worker_id, self.queues())

    def own_workers(self) -> list[WorkerInfo]:
        return workers.registered(self.link)

    def own_failure(self, job_id: str) -> Failure | None:
        return foreign.last_failure(self.link, job_id)

    def close(self) -> None:
        self.link.redis.close()

    def queues(self) -> list[str]:
        with self.link.client() as redis:
            keys = redis.smembers(f"{PREFIX}queues")
        return sorted(key.decode().removeprefix(f"{PREFIX}queue:") for key in keys)

    def fields(self, ids: Iterable[str], names: Sequence[str]) -> dict[str, list[Any]]:
        found: dict[str, list[Any]] = {}
        for some in chunks(ids, 5 * CHUNK):
            found.update(zip(some, self.link.run("jobs", some, names), strict=True))
        return found


def _pairs(values: list[bytes]) -> Iterable[tuple[str, bytes]]:
    return zip(map(bytes.decode, values[::2]), values[1::2], strict=True)
