"""The states of a Redis server that `flask queue doctor` reports, each with its fix."""

from collections.abc import Iterator
from typing import Any

from redis.exceptions import NoPermissionError, ResponseError

from ...support.chunks import chunks
from ..base import Risk
from . import reads
from .layout import WAKE_CHANNEL
from .link import CHUNK, Link
from .refusals import condition_behind, fix_for_refusal


def find(link: Link, queues: list[str]) -> list[Risk]:
    return [*_of_writes(link), *_of_queues(link, queues), *_of_settings(link)]


def _of_writes(link: Link) -> Iterator[Risk]:
    raw_refusal, may_publish, _ = link.run("probe", ())
    if raw_refusal:
        refusal = raw_refusal.decode()
        if condition := condition_behind(refusal):
            problem = f"Redis at {link.address} {condition.problem}."
            yield Risk(condition.check, problem, condition.fix)
        else:
            yield Risk("keys", f"Redis takes no writes ({refusal}).", fix_for_refusal(refusal))
    if not (may_publish and _may_subscribe(link)):
        yield Risk(
            "channel",
            f"The Redis user may not use the channel {WAKE_CHANNEL}, "
            "so an idle worker finds a new job only after its --sleep.",
            f"Run `ACL SETUSER <user> &{WAKE_CHANNEL} +publish +subscribe`.",
        )


def _may_subscribe(link: Link) -> bool:
    with link.client() as redis, redis.pubsub() as channel:
        try:
            channel.subscribe(WAKE_CHANNEL)
            channel.get_message(timeout=1)
        except NoPermissionError:
            return False
    return True


def _of_queues(link: Link, queues: list[str]) -> Iterator[Risk]:
    for some in chunks(queues, CHUNK):
        _, _, errors = link.run("probe", some)
        for key, error in reads.pairs(errors).items():
            problem = f"The Redis key {key} cannot be used, so its queue's jobs stall or fail."
            yield Risk("keys", problem, fix_for_refusal(error.decode()))


def _of_settings(link: Link) -> Iterator[Risk]:
    info = _info(link)
    if (policy := info.get("maxmemory_policy", "noeviction")) != "noeviction":
        yield Risk(
            "eviction",
            f"Redis evicts keys when it is full ({policy}), which can drop jobs or their locks.",
            "Set `maxmemory-policy noeviction`, or give the queue a Redis of its own.",
        )
    if info.get("aof_enabled") == 0:
        yield Risk(
            "persistence",
            "Redis does not persist its writes: a crash loses every job since its last snapshot.",
            "Set `appendonly yes`, with its folder on a disk that lasts.",
        )


def _info(link: Link) -> dict[str, Any]:
    """Hosted servers often forbid CONFIG, and a few forbid INFO too."""
    with link.client() as redis:
        try:
            return dict(redis.info())
        except ResponseError:
            return {}
