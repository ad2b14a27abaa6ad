"""Which jobs of a claim may run together, as a bulk group."""

from collections import deque
from collections.abc import Callable

from ..app.runtime import Runtime
from ..format.payload import Payload
from ..format.stored import StoredJob
from ..jobs.spec import specs
from .carrying import values_to_share

# The search for a group ends after so many jobs in a row that do not fit. Otherwise a claim of
# 1,000 tenants' jobs would compare each with all the others.
_MOST_MISSES = 50


def largest_group(job: StoredJob) -> int:
    """How many jobs may be in a group that has this one. For most jobs that is 1."""
    payload = job.read_payload()
    spec = specs.get(payload.job)
    if spec is None or not spec.options.bulk or payload.hook or payload.foreign:
        return 1
    size: int = spec.options.bulk
    if not job.raw_status:
        return size
    # A job with a commit log has to read it first, and one that has waited wakes the next in line.
    status = job.read_status()
    if status.solo or status.has_log or status.waited_for or status.killed_by:
        return 1
    return min(size, status.largest_group or size)


def claim_whole_groups(claim: Callable[[int], list[StoredJob]], size: int) -> list[StoredJob]:
    """Claim `size` jobs. If the first is a bulk job, claim as many more as its group can take."""
    jobs = claim(size)
    if len(jobs) == size > 0 and (missing := largest_group(jobs[0]) - size) > 0:
        return jobs + claim(missing)
    return jobs


def take_group(runtime: Runtime, first: StoredJob, waiting: deque[StoredJob]) -> list[StoredJob]:
    """Take the jobs that can run with `first` out of `waiting`. The others keep their order."""
    group, limit, payload = [first], largest_group(first), first.read_payload()
    if limit == 1 or (values := values_to_share(runtime, payload)) is None:
        return group
    passed_over, misses = [], 0
    while waiting and len(group) < limit and misses < _MOST_MISSES:
        other = waiting[0].read_payload()
        if _priority(other) != _priority(payload):
            break  # A claim is in the order of its priorities.
        job = waiting.popleft()
        size = largest_group(job) if other.job == payload.job else 1
        if size > len(group) and values_to_share(runtime, other) == values:
            group.append(job)
            limit, misses = min(limit, size), 0
        else:
            passed_over.append(job)
            misses += 1
    waiting.extendleft(reversed(passed_over))
    return group


def _priority(payload: Payload) -> int:
    return payload.extras.priority if payload.extras else 0
