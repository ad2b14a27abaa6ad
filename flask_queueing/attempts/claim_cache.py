"""What the attempts of one claim know in common, so that each need not ask the store."""

import math
import time
from collections.abc import Iterable
from dataclasses import dataclass, field

from ..format.outcomes import Blocked, Postponed
from ..format.plans import BatchRecord
from ..format.stored import StoredJob
from ..rules.locks import Hold
from ..rules.rate_limits import ReservedStarts


@dataclass(slots=True)
class ClaimCache:
    """Answers from the store that hold for all the jobs of one claim."""

    batches: dict[str, BatchRecord | None] = field(default_factory=dict)
    gatherings: dict[str, bool] = field(default_factory=dict)  # whether each still goes on
    cancelled: set[str] = field(default_factory=set)  # ids that were cancelled since the claim

    # The rest is about locks and limits, which go by their keys.
    refusals: dict[str, Blocked | Postponed] = field(default_factory=dict)
    passes: set[tuple[str, str]] = field(default_factory=set)  # a job's id, and a lock or a circuit
    starts: dict[str, ReservedStarts] = field(default_factory=dict)  # at rate limits
    expiry: dict[str, float] = field(default_factory=dict)  # of those two, by `time.monotonic`
    held_back: set[str] = field(default_factory=set)  # ids that could not get all their passes
    locks: dict[str, list[str]] = field(default_factory=dict)  # by the id of the job that has them
    # A lock is released when its job is settled. The thread's next job need not wait for that.
    ended_holds: dict[str, list[Hold]] = field(default_factory=dict)
    earlier_holds: dict[str, list[Hold]] = field(default_factory=dict)  # of the claim before

    def use_pass(self, job_id: str, key: str) -> bool:
        """Whether the job has been let past this lock or limit ahead of its start."""
        if time.monotonic() > self.expiry.get(key, math.inf):
            return False
        if (starts := self.starts.get(key)) is None:
            return (job_id, key) in self.passes
        starts.left -= 1
        if not starts.left:
            del self.starts[key], self.expiry[key]
        return True

    def known_refusal(self, key: str) -> Blocked | Postponed | None:
        """Starts that have expired unused may be all that the limit was full of."""
        return None if key in self.starts else self.refusals.get(key)

    def void_passes(self) -> None:
        """A job has failed or been told to slow down. Only the passes for locks still hold."""
        self.expiry = dict.fromkeys(self.expiry, 0)

    def take_locks_of(self, job: StoredJob) -> list[str]:
        """The job has ended. Returns the keys of the locks that it holds."""
        keys = self.locks.pop(job.id, [])
        for key in keys:
            self.ended_holds.setdefault(key, []).append(Hold(key, job.id, job.token))
        return keys

    def holds_to_release(self, keys: Iterable[str]) -> list[Hold]:
        """The holds on these locks of the thread's jobs that have ended."""
        both = self.earlier_holds, self.ended_holds
        return [hold for key in keys for holds in both for hold in holds.get(key, ())]
