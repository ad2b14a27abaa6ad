"""Housekeeping jobs, to schedule."""

from .jobs import Job


class PruneFailed(Job):
    """Delete the jobs that failed, and the batches that finished, more than `hours` ago."""

    hours: float = 168

    job_name = "flask_queueing:PruneFailed"
    timeout = 3600

    def handle(self) -> None:
        admin = self._run.runtime.admin(self._run.driver)
        admin.prune_failed(self.hours * 3600)
        admin.prune_batches(self.hours * 3600)


class PruneOnceKeys(Job):
    """Delete the keys that `once` wrote more than `hours` ago. Their effects can then repeat."""

    hours: float = 720

    job_name = "flask_queueing:PruneOnceKeys"
    timeout = 3600

    def handle(self) -> None:
        self._run.runtime.admin(self._run.driver).prune_once(self.hours * 3600)
