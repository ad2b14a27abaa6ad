"""What Redis's errors mean: whether they will pass, and whether the call can have had an effect."""

from typing import NamedTuple

import redis

from ...errors import QueueError, StoreUnavailable, StoreUnreachable


class RedisRefused(QueueError):
    """Redis works, and would refuse this call again. To wait would not help."""


class Condition(NamedTuple):
    """A passing state in which Redis refuses a script before the script has written anything."""

    sign: str  # redis-py drops some errors' codes, and Redis 6.2 wraps them, so this is in the text
    check: str  # its name in `flask queue doctor`
    problem: str
    fix: str


_CONDITIONS = (
    Condition(
        "read only replica",
        "read-only",
        "is a read-only replica",
        "Point QUEUE_REDIS_URL at the primary, or let the failover finish.",
    ),
    Condition(
        "Link with MASTER is down",
        "read-only",
        "is a replica that has lost its primary",
        "Point QUEUE_REDIS_URL at the primary, or let the failover finish.",
    ),
    Condition(
        "used memory > 'maxmemory'",
        "full",
        "is full, and takes no new jobs",
        "Raise `maxmemory`, run more workers, or forget old failed jobs.",
    ),
    Condition(
        "MISCONF",
        "disk",
        "cannot write to its disk, and so takes no writes",
        "Free some space in its folder, and check its log.",
    ),
    Condition(
        "NOREPLICAS",
        "replicas",
        "has too few replicas, and so takes no writes",
        "Bring its replicas back, or lower `min-replicas-to-write`.",
    ),
    Condition(
        "is loading the dataset",
        "store",
        "is still loading its data",
        "Wait until it has started.",
    ),
    Condition(
        "is busy running",
        "store",
        "is held up by a long script",
        "Wait for the script, or end it with `SCRIPT KILL`.",
    ),
    Condition(
        "LAPSED stage",
        "store",
        "dropped a large change that took too long to send, so none of it was stored",
        "Try again.",
    ),
)

_BROKEN_LINK = (redis.ConnectionError, redis.TimeoutError, redis.InvalidResponse)


def condition_behind(text: str) -> Condition | None:
    return next((condition for condition in _CONDITIONS if condition.sign in text), None)


def fix_for_refusal(text: str) -> str:
    if "WRONGTYPE" in text:
        return "Something else has written to one of RQ's keys, so rename or delete that key."
    if "permission" in text or "can't access" in text or "can't run" in text:
        return "Give the user in QUEUE_REDIS_URL the rights `~rq:* &rq:* +@all -@dangerous +info`."
    return "Check Redis's log, and that it is version 6.2 or later and no cluster."


def translate(error: redis.RedisError, address: str, *, was_sent: bool = True) -> QueueError:
    text = str(error).rstrip(".")
    if condition := condition_behind(text):
        return StoreUnreachable(f"Redis at {address} {condition.problem}. {condition.fix}")
    if was_sent and not isinstance(error, _BROKEN_LINK):
        return RedisRefused(f"Redis at {address} refused a call ({text}). {fix_for_refusal(text)}")
    kind = StoreUnavailable if was_sent else StoreUnreachable
    return kind(
        f"Redis at {address} is not available ({text}). "
        "Check that it is running, and check QUEUE_REDIS_URL."
    )


def too_large(address: str, size: int) -> RedisRefused:
    return RedisRefused(
        f"Redis at {address} refused a value of {size:,} bytes. "
        "Store less, or raise its `proto-max-bulk-len` and `client-query-buffer-limit`."
    )
