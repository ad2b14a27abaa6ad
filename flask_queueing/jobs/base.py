"""What users define: `Job`, and the base that it shares with queued listeners."""

import dataclasses
import typing
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, NoReturn, Self, dataclass_transform

from ..errors import JobFailed, QueueError
from ..format.payload import FailedJob
from ..support import units
from ..support.ids import digest
from .arguments import Arguments, Fields, declare_arguments
from .current import Transactional, attempt_of, current_client, running_attempt
from .handle import Handle
from .info import BatchInfo
from .interrupts import Fail, Release, Snooze
from .mixins import added_method, added_property, give_way_to_mixins
from .options import HasOptions, QueueName
from .overrides import overrides_of, parse_overrides, with_overrides
from .spec import register

Middleware = Callable[[Any, Callable[[], Any]], Any]

# No argument may have one of these names. The list is frozen, because released jobs may use any
# other name: where one of them matches a later option or method, the job's own meaning wins.
_RESERVED = frozenset(
    """
    add_to_batch after_commit attempt backoff batch connection debounce delay
    delete_when_missing_models dispatch dispatch_sync encrypted fail failed handle job_id job_name
    keep_for middleware progress queue release retry_until timeout tries unique unique_for
    unique_id unique_until
    """.split()  # noqa: SIM905
)


class Dispatchable:
    """A job, a chain or a batch."""

    def dispatch(
        self,
        *,
        queue: QueueName | None = None,
        connection: str | None = None,
        delay: units.Duration | datetime | None = None,
        after_commit: bool | None = None,
        session: Transactional | None = None,
    ) -> Handle:
        """Queue it: with the commit if the session has uncommitted writes, else at once.

        On a chain or a batch, `queue` applies to every job in it. `session` is the session or
        the connection to go with, if that is neither `db.session` nor the one of the job's models.
        """
        client = current_client()
        if session is None:
            return client.dispatch(self, queue, connection, delay, after_commit)
        with client.following(session):
            return client.dispatch(self, queue, connection, delay, after_commit)


class Queueable(HasOptions):
    """What a job or a queued listener can do while it runs."""

    if TYPE_CHECKING:
        # Subclasses choose the parameters.
        def handle(self, *args: Any, **kwargs: Any) -> Any: ...
        def failed(self, *args: Any, **kwargs: Any) -> Any: ...
        def unique_id(self, *args: Any, **kwargs: Any) -> object: ...

    def middleware(self, *args: Any, **kwargs: Any) -> Sequence[Middleware]:
        """What wraps `handle`, outermost first."""
        return ()

    @property
    def job_id(self) -> str:
        return attempt_of(self).job_id

    @property
    def attempt(self) -> int:
        """The number of this attempt, from 1."""
        return attempt_of(self).number

    @property
    def batch(self) -> BatchInfo | None:
        """The batch that this job is a member or a callback of."""
        return attempt_of(self).find_batch()

    @added_property
    def caught(self) -> FailedJob | None:
        """In a `catch` callback: the job that failed, with its `id`, `name` and `error`."""
        return attempt_of(self).payload.caught

    def add_to_batch(self, jobs: Iterable[Dispatchable]) -> None:
        """Add members to this job's batch, if this attempt succeeds."""
        attempt_of(self).add_to_batch(jobs)

    @added_property
    def stopping(self) -> bool:
        """True once this job's worker has been told to stop."""
        return attempt_of(self).is_stopping()

    def progress(self, done: float, total: float, message: str = "") -> None:
        attempt_of(self).report_progress(done, total, message)

    def release(self, delay: units.Duration = 0) -> NoReturn:
        """Commit, end this attempt, and try again after `delay`. It uses up a try."""
        _end_attempt(Release(units.seconds(delay)))

    @added_method
    def snooze(self, delay: units.Duration, hold: object = None) -> NoReturn:
        """Like `release`, but it uses no try.

        With `hold`, all jobs behind a `RateLimited` that has this key wait for as long.
        """
        _end_attempt(Snooze(units.seconds(delay), None if hold is None else digest(hold)))

    def fail(self, reason: str | BaseException = "The job gave up.") -> NoReturn:
        """Roll back and fail for good, whatever tries are left."""
        raise Fail(reason if isinstance(reason, BaseException) else JobFailed(reason))


give_way_to_mixins(Queueable, ["middleware"])


@dataclass_transform(field_specifiers=(dataclasses.field,))
class Job(Queueable, Dispatchable):
    """Work for a worker. Annotated names are its arguments; plain attributes are its options."""

    def __init_subclass__(
        cls,
        *,
        abstract: bool = False,
        arguments: Callable[[Any], Arguments] = Fields,
        **kwargs: Any,
    ) -> None:
        super().__init_subclass__(**kwargs)
        declare_arguments(cls, _RESERVED)
        if abstract:
            # Python then refuses to make an instance, which could not be dispatched.
            typing.cast(Any, cls).__abstractmethods__ = frozenset({"handle"})
        else:
            register(cls, arguments)

    @added_method
    def using(self, **options: Any) -> Self:
        """A copy with other options, such as `queue`, `delay`, `priority`, `tries` or `expires`."""
        return with_overrides(self, {**overrides_of(self), **parse_overrides(options)})

    def dispatch_sync(self) -> Any:
        """Run the job here and now, in the caller's session, and return its result."""
        return current_client().run_now(self)


def _end_attempt(release: Release) -> NoReturn:
    if attempt := running_attempt.get(None):
        attempt.before_release()
    raise release


def current_job() -> Queueable:
    """The job that is running, for code that has no `self`, such as a `@job` function."""
    attempt = running_attempt.get(None)
    if attempt is None or attempt.job is None:
        raise QueueError("No job is running here.")
    job: Queueable = attempt.job
    return job
