"""How our jobs look to RQ, and how RQ's own jobs look to us."""

import base64
import time
import zlib
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Raw
from rq.defaults import RQ_KEY_PREFIX
from rq.utils import parse_timeout, str_to_date

from ...format.payload import FORMAT, Payload, PlainRqJob, encode
from ...format.stored import State, StoredJob

PREFIX = f"{RQ_KEY_PREFIX}:"
WAKE_CHANNEL = f"{PREFIX}fq:wake"
ENDED_IN_PLACE = "ended"  # labels the move of a job that has ended, and is left for RQ to move
CENTURY = 100 * 365 * 86400

# To RQ, each of our jobs is a call of `perform` with the payload as its one argument.
_HEAD, _TAIL = b'["flask_queueing.stock.perform",null,[', b"],{}]"

STATUS: dict[State, str] = {
    "queued": "queued",
    "delayed": "scheduled",
    "running": "started",
    "failed": "failed",
    "done": "finished",
    "cancelled": "canceled",
}
_STATE: dict[bytes, State] = {status.encode(): state for state, status in STATUS.items()}
_STATE[b"stopped"] = "failed"

FIELDS = (
    *("status", "fq_token", "origin", "data", "fq_notes", "fq_due"),
    *("description", "timeout", "retries_left", "enqueued_at", "ended_at"),
)


def key_of(state: State, queue: str) -> str:
    name = {"queued": "queue", "running": "wip"}.get(state, STATUS[state])
    return f"{PREFIX}{name}:{queue}"


def queue_names(keys: Iterable[bytes]) -> list[str]:
    return sorted(key.decode().removeprefix(f"{PREFIX}queue:") for key in keys)


def timestamp() -> str:
    """The present moment, as RQ writes it."""
    seconds, microseconds = divmod(time.time_ns() // 1000, 1_000_000)
    return f"{_whole_second(seconds)}.{microseconds:06}Z"


@lru_cache(maxsize=1)
def _whole_second(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))


def wrap(payload: Raw) -> str:
    return b"".join([_HEAD, payload, _TAIL]).decode()


def unwrap(data: bytes | None) -> bytes | None:
    """Our payload, or None if the job is not ours."""
    if data and not data.startswith(_HEAD):
        with suppress(zlib.error):
            data = zlib.decompress(data)  # RQ compresses a job whenever it saves one.
    return data[len(_HEAD) : -len(_TAIL)] if data and data.startswith(_HEAD) else None


def pack_traceback(text: str) -> str:
    """As `rq.results.Result` stores it."""
    return base64.b64encode(zlib.compress(text.encode())).decode()


def read_jobs(hashes: dict[str, list[Any]]) -> dict[str, StoredJob]:
    return {job_id: read_job(job_id, values) for job_id, values in hashes.items() if values[0]}


def read_job(job_id: str, values: list[Any]) -> StoredJob:
    """Make sense of the `FIELDS` of a job's hash."""
    status, token, queue, data, notes, due, description, timeout, retries, enqueued, ended = values
    state = _STATE.get(status, "delayed")
    title = (description or b"").decode(errors="replace")
    if (payload := unwrap(data)) is None:
        title = title.partition("(")[0]  # the rest of RQ's description is the arguments
        payload = encode(
            Payload(FORMAT, title, msgspec.Raw(b"{}"), foreign=_foreign(timeout, retries))
        )
    if due is None or (state == "failed" and not notes):
        due = 0
        with suppress(ValueError):
            due = str_to_date(ended or enqueued).timestamp()
    token = token.decode() if token and state == "running" else ""
    return StoredJob(
        job_id, (queue or b"").decode(), payload, notes or b"", token, float(due), state, title
    )


def _foreign(timeout: bytes | None, retries_left: bytes | None) -> PlainRqJob:
    try:
        return PlainRqJob(parse_timeout((timeout or b"180").decode()), int(retries_left or 0))
    except Exception:
        return PlainRqJob(180, 0)  # RQ will fail to read the job too, and that gets reported.
