"""The jobs that `step.gather` has started, and their results.

One record counts the jobs that are still to end. Each job has a key below that record as its
`parent`, and its ending is stored there. All of them go when the gathering job does.
"""

from collections.abc import Sequence

from msgspec import Struct

from ..drivers.base import Driver, Move, Transaction
from ..support.ids import digest
from .pauses import wake_jobs_awaiting

GATHER = "gather:"


class Gathering(Struct):
    """One `step.gather`."""

    total: int
    pending: int
    retries: int = 0  # how often a retry by hand has had it repeat its failed jobs


class GatheredJob(Struct, omit_defaults=True):
    """How one of its jobs has ended."""

    id: str
    name: str
    result: str = ""
    error: str = ""


def gatherings_of(job_id: str) -> str:
    return f"{GATHER}{job_id}:"


def gathering_key(job_id: str, step: str) -> str:
    return gatherings_of(job_id) + digest(step)


def member_key(key: str, position: int) -> str:
    return f"{key}:{position:09d}"


def gathering_of(member: str) -> str:
    return member.rpartition(":")[0]


def expect_members(tx: Transaction, key: str, members: Sequence[str]) -> None:
    """These members are being started, for the first time or after they have failed."""
    gathering = tx.get(key, Gathering) or Gathering(total=len(members), pending=0)
    gathering.pending += len(members)
    tx.put(key, gathering)
    tx.delete(*members)


def note_started(tx: Transaction, key: str, job_ids: Sequence[str]) -> None:
    tx.put(_ids_key(key), [*(tx.get(_ids_key(key), list[str]) or []), *job_ids])


def call_off_gathering(tx: Transaction, key: str) -> None:
    """Each of its jobs cancels itself when it is next claimed, so those that wait are woken."""
    tx.delete(key)
    for job in tx.jobs(tx.get(_ids_key(key), list[str]) or []).values():
        if job.state == "delayed" and job.read_status().pause:
            tx.move(Move(job, "queued"))


def is_called_off(tx: Transaction, parent: str) -> bool:
    return parent.startswith(GATHER) and tx.get(gathering_of(parent), Gathering) is None


def _ids_key(key: str) -> str:
    return f"{key}-ids"


def await_retried_members(
    tx: Transaction, key: str, failed: dict[int, GatheredJob], retries: int
) -> None:
    """Wait again for those of these failed members that are under way once more."""
    members = {member.id: member_key(key, position) for position, member in failed.items()}
    jobs = tx.jobs(list(members)).values()
    under_way = [job.id for job in jobs if job.state in ("queued", "delayed", "running")]
    if (gathering := tx.get(key, Gathering)) and gathering.retries < retries:
        gathering.retries = retries
        tx.put(key, gathering)
        expect_members(tx, key, [members[job_id] for job_id in under_way])


def note_member_ended(tx: Transaction, member: str, ended: GatheredJob) -> None:
    key = gathering_of(member)
    if (gathering := tx.get(key, Gathering)) is None:
        return
    earlier = tx.get(member, GatheredJob)  # A failed member may have been retried by hand.
    if earlier is None or earlier.error:
        tx.put(member, ended)
    if earlier is None:
        gathering.pending -= 1
        tx.put(key, gathering)
        if gathering.pending == 0:
            wake_jobs_awaiting(tx, key)


def read_members(driver: Driver, key: str) -> dict[int, GatheredJob]:
    members = driver.records(f"{key}:", GatheredJob)
    return {int(position): member for position, member in members.items()}
