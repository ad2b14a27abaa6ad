"""Housekeeping jobs, to schedule."""

from ..app.runtime import current_runtime
from ..errors import DispatchError
from ..jobs.base import Job
from ..jobs.current import attempt_of
from .admin import Admin


class _Prune(Job, abstract=True):
    hours: float

    timeout = 3600

    def __post_init__(self) -> None:
        if not (isinstance(self.hours, int | float) and self.hours >= 0):
            raise DispatchError(f"hours must be a number of 0 or more, not {self.hours!r}.")

    def _admin(self) -> Admin:
        return Admin(current_runtime(), attempt_of(self).connection_name)


class PruneFailed(_Prune):
    """Delete the jobs that failed, and the batches that finished, more than `hours` ago."""

    hours: float = 168

    job_name = "flask_queueing:PruneFailed"

    def handle(self) -> None:
        admin = self._admin()
        admin.prune_failed(self.hours * 3600)
        admin.prune_batches(self.hours * 3600)


class PruneOnceKeys(_Prune):
    """Delete the keys that `once` wrote more than `hours` ago. Their effects can then repeat."""

    hours: float = 720

    job_name = "flask_queueing:PruneOnceKeys"

    def handle(self) -> None:
        self._admin().prune_once(self.hours * 3600)
