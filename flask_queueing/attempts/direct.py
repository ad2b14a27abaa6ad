"""`dispatch_sync`: running a job once, now, in the caller's own session."""

from typing import Any

from ..app import transaction
from ..app.job_drafts import JobDraft
from ..app.restoring import restore_job
from ..app.runtime import Runtime
from ..errors import QueueError
from ..jobs.base import Job
from ..jobs.current import running_attempt
from ..jobs.interrupts import Fail, Release
from ..jobs.spec import spec_of
from .context import JobContext


class DirectCall(JobContext):
    """A job that is on no queue. If the caller has uncommitted writes, the job's own join them."""

    number = 1

    def __init__(self, runtime: Runtime, job: Job) -> None:
        session = runtime.session()
        self._joins_caller = session is not None and transaction.has_uncommitted(session)
        drafted = JobDraft(runtime, job)
        if session and self._joins_caller:
            session.flush()
        self.runtime, self.connection_name = runtime, runtime.settings.connection
        self.job_id, self.payload = drafted.id, drafted.build().read_payload()
        self._spec = spec_of(type(job))

    def run(self) -> Any:
        """The arguments are packed and unpacked, so the job behaves as it would on a worker."""
        job = restore_job(self.runtime, self._spec, self.payload)
        previous = running_attempt.set(self)
        try:
            self.call(job, self._spec)
        except Release:
            problem = f"{self._spec.label} called release(), and it is on no queue."
            raise QueueError(problem) from None
        except BaseException as error:
            self.rollback()
            if self._joins_caller and isinstance(caller := previous.old_value, JobContext):
                caller.after_inner_job_raised()
            if isinstance(error, Fail):
                raise error.error from None
            raise
        finally:
            running_attempt.reset(previous)
        return self.result

    def commit(self) -> None:
        if not self._joins_caller:
            super().commit()

    def rollback(self) -> None:
        if not self._joins_caller:
            super().rollback()
