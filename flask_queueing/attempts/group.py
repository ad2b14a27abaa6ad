"""Running the jobs of a bulk group: one app context, one session and one commit for all of them.

If anything goes wrong, nothing is committed and no job uses a try. They go back to the front of
their queue, marked for smaller groups. So the guilty job ends up alone, in a plain `Attempt`.
"""

import logging
import math
import time
from collections import deque
from contextlib import AbstractContextManager, nullcontext, suppress
from contextvars import copy_context
from functools import cached_property
from typing import Any

from .. import signals
from ..app.restoring import find_spec, restore_job, restore_jobs
from ..drivers.base import Transaction
from ..drivers.sql.link import is_outage
from ..drivers.sql.sharing import AppConnections
from ..errors import MissingModel
from ..format.outcomes import Cancelled, Committable, Done, Ending, Outcome, Returned
from ..format.stored import StoredJob
from ..jobs.current import running_attempt
from ..jobs.interrupts import NeedsToRunAlone, Stop, TimeIsUp, Wait
from ..jobs.spec import Spec
from ..rules.unique import release_unique_lock
from .carrying import carried_by_a_group, carries_values_for_each_job
from .claim_cache import ClaimCache
from .committing import GroupCommit
from .context import Stage
from .group_member import GroupMember
from .interrupting import Interrupter, stop_if_interrupted
from .own_scope import OwnScope
from .pooling import give_back_connections
from .setup import Setup
from .shared_session import SharedSession

log = logging.getLogger("flask_queueing.jobs")


class Group:
    """Runs claimed jobs of one class together, once."""

    error: BaseException | None = None  # what has split it

    def __init__(self, setup: Setup, jobs: list[StoredJob], cache: ClaimCache) -> None:
        self._setup, self._runtime, self._cache = setup, setup.runtime, cache
        self._interrupter = Interrupter()
        self.members = [GroupMember(setup, job, cache, self) for job in jobs]
        for member in self.members:
            member.interrupter = self._interrupter
        self.timeout = min(member.timeout for member in self.members)
        self.handled: list[GroupMember] = []  # those that their middleware has let through
        self._waiting: deque[GroupMember] = deque()  # those that are loaded, and not yet called
        self._members_by_job: dict[int, GroupMember] = {}  # by the `id()` of the job's instance
        self._suspect: GroupMember | None = None  # the one whose own code is running
        self._session: SharedSession | None = None
        self._commit = GroupCommit(setup.runtime, setup.connection)
        self._last_start = math.inf  # No job is called after this `time.monotonic()`.

    def run(self) -> list[Ending]:
        """The members' endings, in their order. This never raises, whatever the jobs do."""
        started, begun = time.time(), time.monotonic()
        self._last_start = begun + self.timeout / 2
        previous = running_attempt.set(self.members[0])
        try:
            with self._runtime.app.app_context():
                self._run_in_app_context()
        except BaseException as error:
            if self._undecided():
                self._split(error)
            else:
                log.exception("A teardown function raised after %s.", self._spec.label)
        running_attempt.reset(previous)
        share = (time.monotonic() - begun) / max(len(self.handled), 1)
        return [self._ending_of(member, started, share) for member in self.members]

    @property
    def holds_dispatches(self) -> bool:
        """A job's dispatch waits for the commit, or a split would repeat it."""
        return self._session is not None and self._session.is_in_use

    def member_for(self, job: object) -> GroupMember | None:
        return self._members_by_job.get(id(job))

    def handle(self, member: GroupMember, leading: tuple[Any, ...]) -> None:
        """A member's middleware has let it through."""
        self.handled.append(member)
        if not self._spec.handles_many:
            member.result = member.call_handler(self._spec, leading)
        elif member is self.handled[0]:
            self._call_handle_many(member)
        if self._session and member.has_middleware_of_its_own:
            self._session.after_job(must_flush=True)  # The flush may need what that has set up.

    @cached_property
    def _spec(self) -> Spec:
        return find_spec(self.members[0].payload)

    @cached_property
    def _carries_values_for_each_job(self) -> bool:
        return carries_values_for_each_job(self._runtime)

    def _undecided(self) -> list[GroupMember]:
        return [member for member in self.members if member.outcome is None]

    def _run_in_app_context(self) -> None:
        first = self.members[0]
        try:
            try:
                self._interrupter.open()
                self._leave_out_those_that_should_not_run()
                self._release_unique_locks()
                with carried_by_a_group(self._runtime, first.payload, shared=True):
                    self._load_members()
                    self._call_members_in_one_session()
                    self._commit_members()
            finally:
                self._interrupter.close()
        except BaseException as error:
            with suppress(Exception):  # A broken connection must not hide the error.
                first.rollback()
            self._split(error)
        for member in self.members:
            if member.outcome and not isinstance(member.outcome, Done):
                self._announce(member, member.outcome)

    def _leave_out_those_that_should_not_run(self) -> None:
        for member in self.members:
            try:
                member.stop_unless_it_should_run()
            except BaseException as error:
                stop_if_interrupted()
                member.leave_with(error)

    def _release_unique_locks(self) -> None:
        if self._spec.options.unique_until != "processing":
            return
        starting = [each for each in self._undecided() if each.job_id not in self._cache.held_back]

        def release(tx: Transaction) -> None:
            tx.load(member.payload.unique for member in starting if member.payload.unique)
            for member in starting:
                release_unique_lock(tx, member.job_id, member.payload)

        self._setup.connection.driver.transact(release)

    def _load_members(self) -> None:
        members = self._undecided()
        had_begun = (session := self._runtime.session()) and session.in_transaction()
        jobs = restore_jobs(self._runtime, self._spec, [member.payload for member in members])
        for member, job in zip(members, jobs, strict=True):
            if isinstance(job, Exception):
                member.leave_with(job)
            else:
                member.job, self._members_by_job[id(job)] = job, member
                self._waiting.append(member)
        if not had_begun and (session := self._runtime.session()):
            give_back_connections(session, is_quick=self.members[0].is_expected_to_be_quick)
        self.members[0].requests_after_loading = AppConnections.requests

    def _load_again(self, member: GroupMember) -> bool:
        """False if an earlier job has deleted one of its models."""
        try:
            job = restore_job(self._runtime, self._spec, member.payload)
        except MissingModel:
            return False
        del self._members_by_job[id(member.job)]
        member.job, self._members_by_job[id(job)] = job, member
        return True

    def _call_members_in_one_session(self) -> None:
        if database := self._runtime.database:
            self._session = SharedSession(self._runtime, database.session())
        with self._session.guarded() if self._session else nullcontext():
            self._call_members()

    def _call_members(self) -> None:
        """Past half of its time the group takes on no more, so that none has to be undone."""
        while self._waiting:
            member = self._waiting.popleft()
            if member.job_id in self._cache.cancelled:
                member.leave_with(Stop(Cancelled()))
            elif self.handled and time.monotonic() > self._last_start:
                member.outcome = Returned(largest_group=len(self.handled))
            else:
                outer, self._suspect = self._suspect, member
                copy_context().run(self._give_turn, member)
                self._suspect = outer

    def _give_turn(self, member: GroupMember) -> None:
        running_attempt.set(member)
        is_outdated = self._session and self._session.has_dropped_models and member.payload.typed
        if is_outdated and not self._load_again(member):
            member.outcome = Returned()  # The deletion counts only if this group commits.
            return
        with OwnScope(self._runtime) as scope, self._own_carried_values(member):
            if session := self._session:
                outer, session.scope = session.scope, scope  # Under `handle_many`, turns nest.
                self._call(member)
                session.after_job(must_flush=self._carries_values_for_each_job)
                session.scope = outer
            else:
                self._call(member)

    def _own_carried_values(self, member: GroupMember) -> AbstractContextManager[object]:
        if not member.payload.context:
            return nullcontext()
        return carried_by_a_group(self._runtime, member.payload, shared=False)

    def _call(self, member: GroupMember) -> None:
        try:
            if signals.job_started.receivers:
                member.announce_start(member.job)
            member.call(member.job, self._spec)
        except Wait as wait:
            if member.stage is not Stage.MIDDLEWARE:
                raise
            member.outcome = wait.outcome
        if member.raised:  # A middleware has caught it, but the job's writes are still there.
            raise member.raised

    def _call_handle_many(self, first: GroupMember) -> None:
        """This runs inside the first job's middleware.

        That of each other job is called first, with no handler inside it, to see who may join.
        """
        self._call_members()
        self._suspect = None
        results = first.call_handle_many(self._spec, [member.job for member in self.handled])
        for member, result in zip(self.handled, results, strict=True):
            member.result = result

    def _commit_members(self) -> None:
        outcomes: dict[GroupMember, Committable] = {}
        for member in self._undecided():
            self._suspect = member
            outcomes[member] = member.skipped or member.conclude(self._spec)
        self._suspect, self._interrupter.is_exposed = None, False
        self._commit.commit([(each.stored, each.status, end) for each, end in outcomes.items()])
        self._interrupter.close()  # Their endings stand, even if the time runs out now.
        for member, outcome in outcomes.items():
            member.outcome = outcome
        if signals.job_succeeded.receivers:
            for member, outcome in outcomes.items():
                if isinstance(outcome, Done):
                    self._announce_success(member, outcome)

    def _announce_success(self, member: GroupMember, outcome: Done) -> None:
        """As for a job that runs alone, only this signal is sent with the carried values."""
        with OwnScope(self._runtime), self._own_carried_values(member):
            self._announce(member, outcome)

    def _announce(self, member: GroupMember, outcome: Outcome) -> None:
        context = copy_context()
        context.run(running_attempt.set, member)
        context.run(member.announce, outcome)

    def _split(self, raised: BaseException) -> None:
        """The group has been rolled back. This decides for each job that has no outcome yet."""
        members, error = self._undecided(), self._interrupter.cause or raised
        self.error = error
        if not members:
            log.error("%s raised after its commit: %s", self._spec.label, type(error).__name__)
        elif isinstance(error, Stop) and error is self._interrupter.cause:
            for member in members:
                if member.job_id in self._cache.cancelled:
                    member.leave_with(error)
                else:
                    member.outcome = Returned()
        elif is_outage(error) and not self.handled:
            for member in members:
                member.leave_with(error)
        else:
            log.info("A group of %d %s is split: %s", len(members), self._spec.label, _why(error))
            applies_to_all = isinstance(error, NeedsToRunAlone) and error.applies_to_all
            for member in members:
                is_alone = applies_to_all or member is self._suspect
                member.outcome = Returned(largest_group=1 if is_alone else _half(len(members)))

    def _ending_of(self, member: GroupMember, started: float, share: float) -> Ending:
        outcome: Outcome | None = member.outcome
        assert outcome is not None
        if isinstance(outcome, Returned):
            ending = member.ending(outcome, 0, 0)
        else:
            ending = member.ending(outcome, started, share if member.stage is Stage.HANDLING else 0)
        ending.log = self._commit.summary(member.stored)
        return ending


def _half(size: int) -> int:
    return math.ceil(size / 2)


def _why(error: BaseException) -> str:
    """The error's own text is logged when the guilty job meets it alone."""
    if isinstance(error, NeedsToRunAlone):
        return f"one of them {error}."
    if isinstance(error, TimeIsUp):
        return "it has reached its timeout."
    return f"it has raised {type(error).__name__}."
