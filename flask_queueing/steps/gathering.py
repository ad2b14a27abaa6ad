"""`step.gather`: jobs that run side by side while their parent holds no worker."""

from collections.abc import Iterable
from itertools import islice
from typing import Any

from msgspec.structs import replace

from ..admin.actions import JobActions
from ..app.job_drafts import Inherited, JobDraft
from ..app.restoring import restore_result
from ..errors import GatherFailed, StepError
from ..format.log_entries import StepBegan, StepFinished
from ..format.outcomes import Suspended
from ..format.payload import amend
from ..format.status import Pause
from ..format.stored import NewJob
from ..jobs.base import Job
from ..rules.gathering import (
    GatheredJob,
    Gathering,
    await_retried_members,
    gathering_key,
    member_key,
    read_members,
)
from ..support.naming import short_name
from ..support.text import plural
from .passes import Pass

MOST_GATHERED = 50_000


def gather_step(steps: Pass, name: str, jobs: Iterable[Job], was: str | None) -> list[Any]:
    name = steps.reach(name, "gather", was)
    key = gathering_key(steps.attempt.stored.id, name)
    if (finished := steps.history.finished.get(name)) is None:
        finished = _finish(steps, name, key, jobs)
    members = read_members(steps.driver, key)
    results = [
        None if position in finished.errors else _result_of(steps, member)
        for position, member in members.items()
    ]
    if finished.errors:
        first, *others = finished.errors.values()
        more = f" So did {len(others):,} more." if others else ""
        raise GatherFailed(f"In the step {name!r}, {first}{more}", results, finished.errors)
    return results


def checked_jobs(name: str, jobs: Iterable[Job]) -> list[Job]:
    listed = list(islice(jobs, MOST_GATHERED + 1))
    if len(listed) > MOST_GATHERED:
        raise StepError(
            f"The step {name!r} has over {MOST_GATHERED:,} jobs. Use a Batch for those."
        )
    for job in listed:
        if not isinstance(job, Job):
            raise StepError(
                f"The step {name!r} was given a {type(job).__name__}. "
                "Pass jobs, such as PrintLabel(order) or function.bind(...)."
            )
    return listed


def _finish(steps: Pass, name: str, key: str, jobs: Iterable[Job]) -> StepFinished:
    """Start the jobs, wait for them, or note how they have ended: whichever is next."""
    gathering = steps.driver.get(key, Gathering)
    retries = len(steps.history.redone.get(name, ()))
    if gathering and gathering.retries < retries:
        _retry_failed_members(steps, key, retries)
        gathering = steps.driver.get(key, Gathering)
    if gathering and gathering.pending:
        if name not in steps.history.began:
            steps.save(StepBegan(name, "gather", about=plural(gathering.pending, "job")))
        steps.suspend(Suspended(Pause("gather", name, key=key)))
    members = read_members(steps.driver, key) if gathering else {}
    if to_start := _jobs_to_start(steps, name, key, jobs, members):
        if name not in steps.history.began:
            steps.save(StepBegan(name, "gather", about=plural(len(to_start), "job")))
        steps.suspend(Suspended(Pause("gather", name, key=key), gathered=to_start))
    errors = {position: _error_of(member) for position, member in members.items() if member.error}
    finished = StepFinished(name, "gather", errors=errors, unsuccessful=bool(errors))
    steps.save(finished)
    steps.give_way_if_asked()
    return finished


def _retry_failed_members(steps: Pass, key: str, retries: int) -> None:
    """A copy of a failed job would repeat its finished steps, and run beside a retry of its own."""
    members = read_members(steps.driver, key)
    failed = {position: member for position, member in members.items() if member.error}
    actions = JobActions(steps.runtime, steps.attempt.setup.connection)
    actions.retry(member.id for member in failed.values())
    steps.driver.transact(lambda tx: await_retried_members(tx, key, failed, retries))


def _jobs_to_start(
    steps: Pass, name: str, key: str, jobs: Iterable[Job], members: dict[int, GatheredJob]
) -> tuple[NewJob, ...]:
    """At first that is all of them. After a retry by hand, it is the failed ones that are gone."""
    earlier = steps.history.redone.get(name)
    failed = earlier[-1].errors if earlier else {}
    again = {
        p for p, member in members.items() if member.error and failed.get(p) == _error_of(member)
    }
    stored = steps.driver.jobs([members[p].id for p in again]) if again else {}
    still_failed = {job.id for job in stored.values() if job.state == "failed"}
    again = {p for p in again if members[p].id not in still_failed}
    if members and not again:
        return ()
    listed = checked_jobs(name, jobs)
    if members and len(listed) != len(members):
        raise StepError(
            f"The step {name!r} had {plural(len(members), 'job')}, and now has {len(listed):,}, so "
            "it is unclear which have failed. Give it the same jobs as before."
        )
    inherited = Inherited.of(steps.attempt.payload, is_gathered=True)
    drafts = {
        position: JobDraft(steps.runtime, job, inherited=inherited)
        for position, job in enumerate(listed)
        if not members or position in again
    }
    if not all(draft.ready for draft in drafts.values()) and (session := steps.runtime.session()):
        session.flush()
    built = {position: draft.build() for position, draft in drafts.items()}
    return tuple(
        replace(job, payload=amend(job.payload, parent=member_key(key, position)))
        for position, job in built.items()
    )


def _error_of(member: GatheredJob) -> str:
    return f"{short_name(member.name)} {member.id} failed: {member.error}"


def _result_of(steps: Pass, member: GatheredJob) -> Any:
    return restore_result(steps.runtime, member.name, member.result) if member.result else None
