"""One job of a bulk group. To the job it looks like any attempt, but the group commits for it."""

from typing import Any, Protocol

from ..format.outcomes import Committable, Outcome, Returned, Skipped
from ..format.stored import StoredJob
from ..jobs.interrupts import NeedsToRunAlone, Wait
from ..jobs.spec import Spec
from .attempt import Attempt
from .claim_cache import ClaimCache
from .context import Stage
from .interrupting import stop_if_interrupted
from .setup import Setup


class ItsGroup(Protocol):
    """What a member needs of `Group`."""

    handled: "list[GroupMember]"

    @property
    def holds_dispatches(self) -> bool: ...

    def handle(self, member: "GroupMember", leading: tuple[Any, ...]) -> None: ...

    def member_for(self, job: object) -> "GroupMember | None": ...


class GroupMember(Attempt):
    """Answers for one job, and notes how its call has gone."""

    is_in_a_group = True
    outcome: Outcome | None = None  # set once nothing that the group does can change it
    skipped: Skipped | None = None  # set if a middleware has not called the job
    raised: BaseException | None = None  # It splits the group, even if it has been caught.

    def __init__(self, setup: Setup, job: StoredJob, cache: ClaimCache, group: ItsGroup) -> None:
        super().__init__(setup, job, cache=cache)
        self._group = group

    @property
    def holds_dispatches(self) -> bool:
        return self._group.holds_dispatches

    @property
    def has_middleware_of_its_own(self) -> bool:
        """Whether any of its middleware comes from the app, and not from this package."""
        return any(not _is_ours(layer) for layer in self.layers)

    def leave_with(self, raised: BaseException) -> None:
        """End this job apart from the others. The group announces that when it has ended too."""
        self.outcome = self.decide(raised)

    def of_job(self, job: object) -> "GroupMember":
        return self if job is self.job else self._group.member_for(job) or self

    def begin_steps(self) -> None:
        raise NeedsToRunAlone("has durable steps", applies_to_all=True)

    def prepare_to_ask_the_store(self) -> None:
        """It has no pass for a lock or a limit, and the group's session must not commit for it."""
        raise Wait(Returned(largest_group=max(len(self._group.handled), 1)))

    def after_inner_job_raised(self) -> None:
        """Alone, this job might have had no writes, and the inner one's would be rolled back."""
        self.raised = NeedsToRunAlone("has run a job with dispatch_sync() that raised")

    def commit(self) -> None:
        """What a middleware has written goes with the group's commit."""

    def commit_ending(self, outcome: Committable) -> None:
        if isinstance(outcome, Skipped):
            self.skipped = outcome

    def _handle(self, spec: Spec, leading: tuple[Any, ...]) -> Any:
        stop_if_interrupted()
        if self.stage is Stage.HANDLING:
            self.raised = NeedsToRunAlone("is called twice by its middleware")
            raise self.raised
        self.stage = Stage.HANDLING
        try:
            self._group.handle(self, leading)
        except BaseException as error:
            self.raised = error
            raise
        return self.result


def _is_ours(layer: object) -> bool:
    return str(getattr(layer, "__module__", "")).startswith("flask_queueing.")
