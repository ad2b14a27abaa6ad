"""Reading the lines of the queues that have priorities or fair keys. See `lua/ranking.lua`."""

from functools import partial
from itertools import groupby

from ...support.chunks import chunks
from ..base import FairKeys
from ..lines import in_rounds, level_of
from .layout import PREFIX
from .link import CHUNK, Link


def ranked_queues(link: Link) -> set[str]:
    (names,) = link.each([("SMEMBERS", f"{PREFIX}fq:ranked")])
    return {name.decode() for name in names}


def next_ids(link: Link, queue: str, count: int) -> list[str] | None:
    """The jobs that claims would take now. None if the queue turns out to have no lines."""
    _prepare(link, queue, count)
    (lines,) = link.each([("ZRANGE", f"{PREFIX}fq:turns:{queue}", 0, count - 1)])
    ids: list[str] = []
    for _, level in groupby(map(bytes.decode, lines), level_of):
        turns = in_rounds(list(level), partial(_read_lines, link, queue), count - len(ids))
        ids += [job_id for _, job_id in turns]
    return ids if lines else None


def fair_keys(link: Link, limit: int) -> dict[str, FairKeys]:
    found = {}
    for queue in ranked_queues(link):
        _prepare(link, queue, 0)
        key = f"{PREFIX}fq:key-sizes:{queue}"
        with link.client() as redis, redis.pipeline() as pipeline:
            pipeline.zrevrange(key, 0, limit - 1, withscores=True).zcard(key)
            largest, count = pipeline.execute()
        if count:
            found[queue] = FairKeys({name.decode(): int(size) for name, size in largest}, count)
    return found


def _prepare(link: Link, queue: str, plain_jobs: int) -> None:
    while link.run("lines", queue, plain_jobs):
        pass


def _read_lines(
    link: Link, queue: str, lines: list[str], skip: int, depth: int
) -> dict[str, list[str]]:
    found = {}
    for some in chunks(lines, CHUNK):
        keys = [f"{PREFIX}fq:line:{queue}\n{line}" for line in some]
        replies = link.each(("ZRANGE", key, skip, skip + depth - 1) for key in keys)
        for line, ids in zip(some, replies, strict=True):
            found[line] = [job_id.decode() for job_id in ids]
    return found
