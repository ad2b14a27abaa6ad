"""The driver contract, over RQ's keys. A transaction starts again if what it read has changed."""

import heapq
import math
import random
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import count, islice
from typing import Any, TypeVar

from ...batching import chunks
from ...errors import StoreUnavailable
from ...message import Failure, Message, State, Stored, encode
from ...presence import WorkerInfo
from ..base import (
    CLAIM_BYTES,
    CONTROL,
    ENDED,
    KEPT,
    Change,
    Driver,
    Move,
    Poll,
    Transaction,
    matcher,
)
from . import foreign, layout, workers
from .layout import PREFIX
from .link import Link

T = TypeVar("T")

_CHUNK = 1000  # Lua unpacks some 8,000 values at most


class _Reads:
    """A transaction's reads, kept so that the script can check them."""

    def __init__(self, driver: "RqDriver") -> None:
        self._driver = driver
        self.records: list[tuple[str, str | bool]] = []
        self.statuses: list[tuple[str, str | bool, str | bool]] = []

    def now(self) -> float:
        return self._driver.now()

    def read(self, keys: Collection[str]) -> dict[str, bytes]:
        found = self._driver.read(keys)
        self.records += [(key, _text(found.get(key))) for key in keys]
        return found

    def jobs(self, ids: Collection[str]) -> dict[str, Stored]:
        hashes = self._driver.fields(ids, layout.FIELDS)
        self.statuses += [(i, _text(values[0]), _text(values[1])) for i, values in hashes.items()]
        return _read_jobs(hashes)


class RqDriver(Driver):
    def __init__(self, url: str) -> None:
        self.link = Link(url)
        self.address = self.link.address

    def transact(self, work: Callable[[Transaction], T]) -> T:
        for conflicts in count():
            reads = _Reads(self)
            tx = Transaction(reads)
            result = work(tx)
            if self._apply(tx.close(), reads):
                break
            time.sleep(random.uniform(0, min(conflicts, 20) / 1000))
        return result

    def push(self, messages: Sequence[Message]) -> None:
        self.link.run("apply", _stamp(), _pushes(messages), (), (), (), (), (), ())

    def poll(self) -> Poll:
        control, suspended, *waits = self.link.run("poll", CONTROL)
        return Poll({name: float(wait) for name, wait in _pairs(waits)}, control, bool(suspended))

    def claim(self, queue: str, limit: int, token: str) -> list[Stored]:
        values = iter(self.link.run("claim", queue, min(limit, _CHUNK), CLAIM_BYTES, token))
        jobs: list[Stored] = []
        for job_id, data, notes, due in zip(values, values, values, values, strict=True):
            if due and (payload := layout.unwrap(data)):
                jobs.append(
                    Stored(job_id.decode(), queue, payload, notes or b"", token, float(due))
                )
            else:
                jobs += self.jobs([job_id.decode()]).values()
        return jobs

    def claimed(self) -> dict[str, str]:
        queues = self.queues()
        replies = self._each(
            ("ZRANGEBYSCORE", layout.key_of("running", q), "+inf", "+inf") for q in queues
        )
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
        return _read_jobs(self.fields(ids, layout.FIELDS))

    def match(self, prefix: str, limit: int) -> list[str]:
        start = f"{PREFIX}job:"
        pattern = "".join(
            f"\\{letter}" if letter in "*?[]\\" else letter for letter in start + prefix
        )
        with self.link.client() as redis:
            ids = (
                key.decode()[len(start) :] for key in redis.scan_iter(f"{pattern}*", count=20_000)
            )
            return list(dict.fromkeys(islice((i for i in ids if ":" not in i), limit)))

    def counts(self) -> dict[str, dict[State, int]]:
        places = [(queue, state) for queue in self.queues() for state in layout.STATUS]
        counts: defaultdict[str, dict[State, int]] = defaultdict(dict)
        for (queue, state), size in zip(places, self._sizes(places), strict=True):
            if size:
                counts[queue][state] = size
        return dict(counts)

    def labels(self, prefix: str) -> dict[str, int]:
        stale = True
        while stale:
            stale, *counts = self.link.run("labels", prefix, 2 * _CHUNK)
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
    ) -> tuple[list[str], int]:
        queues = self.queues() if queue is None else [queue]
        if label is not None:
            command = "ZREVRANGE" if state in ENDED else "ZRANGE"
            (members,) = self._each(
                [(command, f"{PREFIX}fq:label:{label}", offset, offset + limit - 1)]
            )
        elif state in ENDED:
            members = self._latest(state, queues, offset, limit)
        else:
            members = self._in_turn(state, queues, offset, limit)
        window = [member.decode().partition(":")[0] for member in members]
        if not text and label is None:
            return window, len(window)
        fits, wanted = matcher(text), layout.STATUS[state].encode()
        found = [
            job_id
            for job_id, (status, origin, title) in self.fields(
                window, ("status", "origin", "description")
            ).items()
            if (label is None or (status == wanted and origin.decode() in queues))
            and fits(job_id, (title or b"").decode(errors="replace"))
        ]
        return found, len(window)

    def glance(self, ids: Collection[str]) -> list[tuple[str, float]]:
        hashes = self.fields(ids, ("description", "fq_due")).values()
        return [(title.decode(errors="replace"), float(due)) for title, due in hashes if due]

    def purge(self) -> bool:
        return bool(self.link.run("purge", _CHUNK))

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
        return sorted(key.removeprefix(f"{PREFIX}queue:") for key in self._members("queues"))

    def fields(self, ids: Iterable[str], names: Sequence[str]) -> dict[str, list[Any]]:
        found: dict[str, list[Any]] = {}
        for some in chunks(ids, 5 * _CHUNK):
            found.update(zip(some, self.link.run("jobs", some, names), strict=True))
        return found

    def _apply(self, change: Change, reads: _Reads) -> bool:
        records = [
            (key, False, False) if not record else (key, record[0].decode(), _or_false(record[1]))
            for key, record in change.records.items()
        ]
        claims, moves = defaultdict(list), []
        for job in change.finished:
            if job.raw_notes:  # It may have a stored traceback, which has to go too.
                moves.append(_move(Move(job, None)))
            else:
                claims[job.queue, job.token].append(job.id)
        finished = [(*claim, some) for claim, ids in claims.items() for some in chunks(ids, _CHUNK)]
        # Each job that goes to the front passes the one before it.
        moves += [_move(move) for move in reversed(change.moves) if move.front]
        moves += [_move(move) for move in change.moves if not move.front]
        writes = records, finished, moves, change.wakes
        if not (change.pushes or any(writes)):
            return True
        pushes = _pushes(change.pushes.values())
        return bool(
            self.link.run("apply", _stamp(), pushes, reads.records, reads.statuses, *writes)
        )

    def _members(self, key: str) -> list[str]:
        with self.link.client() as redis:
            return [member.decode() for member in redis.smembers(PREFIX + key)]

    def _each(self, commands: Iterable[tuple[Any, ...]]) -> list[Any]:
        with self.link.client() as redis, redis.pipeline(transaction=False) as pipeline:
            for command in commands:
                pipeline.execute_command(*command)
            return list(pipeline.execute())

    def _sizes(self, places: list[tuple[str, State]]) -> list[int]:
        now = self.now()

        def measure(queue: str, state: State) -> tuple[Any, ...]:
            key = layout.key_of(state, queue)
            if state in KEPT:
                return "ZCOUNT", key, now, "+inf"
            return "LLEN" if state == "queued" else "ZCARD", key

        return self._each(measure(*place) for place in places)

    def _in_turn(self, state: State, queues: list[str], offset: int, limit: int) -> list[bytes]:
        command, ranges = "LRANGE" if state == "queued" else "ZRANGE", []
        for queue, size in zip(queues, self._sizes([(q, state) for q in queues]), strict=True):
            if (taken := min(size - offset, limit)) > 0:
                ranges.append((command, layout.key_of(state, queue), offset, offset + taken - 1))
                limit -= taken
            offset = max(offset - size, 0)
        return [member for members in self._each(ranges) for member in members]

    def _latest(self, state: State, queues: list[str], offset: int, limit: int) -> list[bytes]:
        sizes = self._sizes([(queue, state) for queue in queues])
        sized = [
            (layout.key_of(state, q), size) for q, size in zip(queues, sizes, strict=True) if size
        ]
        # With one registry, Redis can skip to the window. With more, they have to be merged.
        skip = offset if len(sized) == 1 else 0
        with self.link.client() as redis, redis.pipeline(transaction=False) as pipeline:
            for key, size in sized:
                pipeline.zrevrange(key, skip, min(offset + limit, size) - 1, withscores=True)
            merged = heapq.merge(*pipeline.execute(), key=lambda entry: -entry[1])
        return [member for member, _ in islice(merged, offset - skip, offset - skip + limit)]


def _stamp() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")[:-6] + "Z"


def _text(value: bytes | None) -> str | bool:
    """Redis's MessagePack has no bytes, and a nil would end a Lua list."""
    return False if value is None else value.decode()


def _or_false(value: float | None) -> float | bool:
    return False if value is None else value


def _pairs(values: list[bytes]) -> Iterable[tuple[str, bytes]]:
    return zip(map(bytes.decode, values[::2]), values[1::2], strict=True)


def _read_jobs(hashes: dict[str, list[Any]]) -> dict[str, Stored]:
    return {i: layout.read_job(i, values) for i, values in hashes.items() if values[0]}


def _pushes(messages: Iterable[Message]) -> list[tuple[Any, ...]]:
    return [
        (m.id, m.queue, layout.wrap(m.body), m.title, str(math.ceil(m.timeout)), m.delay, m.token)
        for m in messages
    ]


def _move(move: Move) -> tuple[Any, ...]:
    job, notes = move.job, move.notes
    failure = (
        notes.history[-1].failure if move.state == "failed" and notes and notes.history else None
    )
    return (
        *(job.id, job.queue, job.token),
        layout.STATUS[move.state] if move.state else False,
        encode(notes).decode() if notes else False,
        *(move.delay, move.label, move.front),
        layout.pack_traceback(failure.traceback or str(failure)) if failure else False,
    )
