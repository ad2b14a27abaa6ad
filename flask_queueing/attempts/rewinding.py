"""Retrying by hand a job whose finished steps have been undone."""

from ..drivers.base import Driver
from ..format.log_entries import Rewound
from ..format.outcomes import Suspended
from ..format.plans import CHAIN, ChainRecord
from ..format.status import JobStatus, Pause
from ..jobs.interrupts import Stop
from ..rules.steps import last_final_failure, undo_chain_id
from .committing import LoggedCommits


def rewind_after_undos(
    commits: LoggedCommits, driver: Driver, job_id: str, status: JobStatus
) -> None:
    """Wait until the undos have run, and then mark their steps as not done."""
    steps, failure = commits.log.steps, last_final_failure(status)
    if not steps.is_undone(status):
        return
    undos = CHAIN + undo_chain_id(job_id, failure)
    if driver.get(undos, ChainRecord):
        raise Stop(Suspended(Pause("undo", key=undos)))
    commits.commit_checkpoint(Rewound(steps.to_do_again(), failure))
