"""The driver contract, over RQ's keys. A transaction starts again if what it read has changed."""

import random
import re
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from itertools import count, islice
from typing import TypeVar

from redis.exceptions import NoPermissionError

from ...errors import StoreUnavailable, StoreUnreachable
from ...format.failures import Failure
from ...format.presence import CONTROL, WorkerInfo
from ...format.stored import NewJob, State, StoredJob
from ...format.tokens import Token
from ..base import CLAIM_BYTES, ENDED, Driver, FairKeys, Poll, Risk, Transaction
from ..lines import CLAIM_PATIENCE
from . import changes, follow_ups, layout, pushing, reads, risks, staging, turns, windows, workers
from .layout import PREFIX, WAKE_CHANNEL
from .link import CHUNK, Link
from .refusals import RedisRefused

_ASK_FOR_CHANNEL_EVERY = 60

T = TypeVar("T")


class RqDriver(Driver):
    """Keeps jobs in RQ's queues and registries, and records in keys of our own beside them."""

    def __init__(self, url: str) -> None:
        self.link = Link(url)
        self.address = self.link.address
        # Each call of these scripts looks at the next window of the queues that have no work.
        self._turns = {script: count() for script in ("poll", "claimed", "purge")}

    def transact(self, work: Callable[[Transaction], T]) -> T:
        for conflicts in count():
            attempt = changes.RedisTransaction(self.link)
            tx = Transaction(attempt)
            try:
                result = work(tx)
            except StoreUnavailable as error:  # It has only been reading.
                raise StoreUnreachable(str(error)) from error
            if attempt.apply(tx.close()):
                break
            time.sleep(random.uniform(0, min(conflicts, 20) / 1000))
        return result

    def push(self, jobs: Sequence[NewJob]) -> None:
        pushing.push(self.link, jobs)

    def poll(self) -> Poll:
        # A job that is staged or waits for RQ's code is as good as queued. So a poll carries that
        # work on, and does not come up empty while any of it is left.
        poll, is_staged, has_follow_ups = self._poll()
        while self._carry_on(is_staged, has_follow_ups):
            poll, is_staged, has_follow_ups = self._poll()
            if any(wait <= 0 for wait in poll.waits.values()):
                break
        return poll

    def _poll(self) -> tuple[Poll, bool, bool]:
        reply = self.link.run("poll", CONTROL, next(self._turns["poll"]))
        control, suspended, is_staged, has_follow_ups, *flat_waits = reply
        waits = {name: float(wait) for name, wait in reads.pairs(flat_waits).items()}
        return Poll(waits, control, bool(suspended)), bool(is_staged), bool(has_follow_ups)

    def _carry_on(self, is_staged: bool, has_follow_ups: bool) -> bool:
        """True if it got anywhere."""
        unstaged = is_staged and staging.unstage_for_a_while(self.link)
        followed_up = has_follow_ups and follow_ups.run(self.link)
        return unstaged or followed_up

    def claim(self, queue: str, limit: int, token: str) -> list[StoredJob]:
        reply, deadline = None, time.monotonic() + CLAIM_PATIENCE
        while reply is None:
            hurried = time.monotonic() > deadline
            reply = self.link.run("claim", queue, min(limit, CHUNK), CLAIM_BYTES, token, hurried)
        values = iter(reply)
        jobs: list[StoredJob] = []
        for raw_id, data, notes, due in zip(values, values, values, values, strict=True):
            job_id = raw_id.decode()
            if due and (payload := layout.unwrap(data)):
                jobs.append(StoredJob(job_id, queue, payload, notes or b"", token, float(due)))
            else:
                jobs += self.jobs([job_id]).values()
        return jobs

    def claimed(self) -> dict[str, str]:
        members = self.link.run("claimed", next(self._turns["claimed"]))
        entries = (member.decode().partition(":") for member in members)
        # The token of a live stock worker names no lane.
        return {job_id: token for job_id, _, token in entries if Token.parse(token).lane}

    def now(self) -> float:
        return self.link.now()

    def read(self, keys: Collection[str]) -> dict[str, bytes]:
        return reads.records(self.link, keys)

    def scan(
        self, prefix: str, limit: int | None = None, offset: int = 0, *, reverse: bool = False
    ) -> dict[str, bytes]:
        bounds = f"[{prefix}", f"({prefix}\U0010ffff"
        return reads.pairs(self.link.run("read", (), *bounds, offset, limit or -1, reverse))

    def jobs(self, ids: Collection[str]) -> dict[str, StoredJob]:
        return layout.read_jobs(reads.fields(self.link, ids, layout.FIELDS))

    def match(self, prefix: str, limit: int) -> list[str]:
        start = f"{PREFIX}job:"
        pattern = re.sub(r"[][*?\\]", r"\\\g<0>", start + prefix) + "*"
        with self.link.client() as redis:
            ids = (key.decode()[len(start) :] for key in redis.scan_iter(pattern, count=20_000))
            return list(dict.fromkeys(islice((i for i in ids if ":" not in i), limit)))

    def counts(self) -> dict[str, dict[State, int]]:
        places = [(queue, state) for queue in self.queues() for state in layout.STATUS]
        counts: defaultdict[str, dict[State, int]] = defaultdict(dict)
        for (queue, state), size in zip(places, windows.sizes(self.link, places), strict=True):
            if size:
                counts[queue][state] = size
        return dict(counts)

    def fair_keys(self, limit: int) -> dict[str, FairKeys]:
        return turns.fair_keys(self.link, limit)

    def labels(self, prefix: str) -> dict[str, int]:
        stale = True
        while stale:
            stale, *counts = self.link.run("labels", prefix, 2 * CHUNK)
        return {name: int(count) for name, count in reads.pairs(counts).items()}

    def browse(
        self,
        state: State,
        offset: int,
        limit: int,
        *,
        queue: str | None = None,
        label: str | None = None,
        mark: tuple[int, str] | None = None,
    ) -> tuple[list[str], int]:
        queues = self.queues() if queue is None else [queue]
        if label is not None:
            members = windows.labelled(self.link, state, label, offset, limit)
        else:
            pick = windows.latest if state in ENDED else windows.in_turn
            members = pick(self.link, state, queues, offset, limit)
        window = [member.decode().partition(":")[0] for member in members]
        if label is None:
            return window, len(window)
        wanted = layout.STATUS[state].encode()
        hashes = reads.fields(self.link, window, ("status", "origin"))
        found = [
            job_id
            for job_id, (status, origin) in hashes.items()
            if status == wanted and origin.decode() in queues
        ]
        return found, len(window)

    def glance(self, ids: Collection[str]) -> dict[str, tuple[str, float]]:
        hashes = reads.fields(self.link, ids, ("description", "fq_due"))
        return {
            job_id: (title.decode(errors="replace"), float(due))
            for job_id, (title, due) in hashes.items()
            if due
        }

    def purge(self) -> bool:
        more = self.link.run("purge", CHUNK, next(self._turns["purge"]))
        follow_ups.free_rate_limits(self.link)  # A process may have died with a slot.
        return bool(more)

    def listen(self, wake: Callable[[str], None], stop: threading.Event) -> None:
        with self.link.client() as redis, redis.pubsub() as channel:
            try:
                channel.subscribe(WAKE_CHANNEL)
                while not stop.is_set():
                    if hint := channel.get_message(timeout=1):
                        wake(hint["data"].decode() if hint["type"] == "message" else "")
            except (
                NoPermissionError
            ):  # Polling finds the jobs, and `risks` names the missing right.
                stop.wait(_ASK_FOR_CHANNEL_EVERY)

    def announce(self, worker: WorkerInfo, ttl: float) -> None:
        # It is only for show, and a full Redis refuses it.
        with suppress(StoreUnavailable, RedisRefused):
            workers.announce(self.link, worker, ttl)

    def retire(self, worker_id: str) -> None:
        with suppress(RedisRefused):
            workers.retire(self.link, worker_id, self.queues())

    def own_workers(self) -> list[WorkerInfo]:
        return workers.registered(self.link)

    def own_failure(self, job_id: str) -> Failure | None:
        return workers.last_failure(self.link, job_id)

    def risks(self) -> list[Risk]:
        return risks.find(self.link, self.queues())

    def close(self) -> None:
        self.link.redis.close()

    def queues(self) -> list[str]:
        with self.link.client() as redis:
            return layout.queue_names(redis.smembers(f"{PREFIX}queues"))
