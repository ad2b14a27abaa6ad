"""A window on the jobs in one state, which Redis keeps in a key for each queue."""

import heapq
from itertools import islice

from ...format.stored import State
from ...support.chunks import chunks
from ..base import ENDED
from . import turns
from .layout import PREFIX, STATUS, key_of
from .link import CHUNK, Link


def sizes(link: Link, places: list[tuple[str, State]]) -> list[int]:
    wanted = ((queue, STATUS[state]) for queue, state in places)
    return [size for some in chunks(wanted, 5 * CHUNK) for size in link.run("sizes", some)]


def labelled(link: Link, state: State, label: str, offset: int, limit: int) -> list[bytes]:
    command, key = "ZREVRANGE" if state in ENDED else "ZRANGE", f"{PREFIX}fq:label:{label}"
    return list(*link.each([(command, key, offset, offset + limit - 1)]))


def in_turn(link: Link, state: State, queues: list[str], offset: int, limit: int) -> list[bytes]:
    command = "LRANGE" if state == "queued" else "ZRANGE"
    ranges: dict[str, tuple[int, int]] = {}  # per queue, the first position and the last
    for queue, size in _filled(link, state, queues):
        if (taken := min(size - offset, limit)) > 0:
            ranges[queue] = offset, offset + taken - 1
            limit -= taken
        offset = max(offset - size, 0)
    found: dict[str, list[bytes]] = {}
    for queue in ranges.keys() & (turns.ranked_queues(link) if state == "queued" else ()):
        first, last = ranges[queue]
        if (ids := turns.next_ids(link, queue, last + 1)) is not None:
            found[queue] = [job_id.encode() for job_id in ids[first:]]
    others = [queue for queue in ranges if queue not in found]
    replies = link.each((command, key_of(state, queue), *ranges[queue]) for queue in others)
    found.update(zip(others, replies, strict=True))
    return [member for queue in ranges for member in found[queue]]


def latest(link: Link, state: State, queues: list[str], offset: int, limit: int) -> list[bytes]:
    filled = _filled(link, state, queues)
    # With one registry, Redis can skip to the window. With more, they have to be merged.
    skip = offset if len(filled) == 1 else 0
    with link.client() as redis, redis.pipeline(transaction=False) as pipeline:
        for queue, size in filled:
            key = key_of(state, queue)
            pipeline.zrevrange(key, skip, min(offset + limit, size) - 1, withscores=True)
        merged = heapq.merge(*pipeline.execute(), key=lambda entry: -entry[1])
    return [member for member, _ in islice(merged, offset - skip, offset - skip + limit)]


def _filled(link: Link, state: State, queues: list[str]) -> list[tuple[str, int]]:
    found = zip(queues, sizes(link, [(queue, state) for queue in queues]), strict=True)
    return [(queue, size) for queue, size in found if size]
