"""What waits right now, and whether anything will come for it. Nothing here counts jobs."""

from functools import cached_property

from ..admin.admin import Admin
from ..format.presence import Control, WorkerInfo
from ..format.readable import split_title

_LOOK_AHEAD = 2000


class Backlog:
    """The queues that have due jobs, with the workers and the pauses that apply to them."""

    def __init__(self, admin: Admin) -> None:
        self._admin = admin
        poll = admin.driver.poll()
        self.control = admin.control() if admin.requests.waiting() else Control.read(poll.control)
        self.suspended = poll.suspended
        # Per queue with a job that is due, the seconds for which its first one has been.
        self.oldest = {queue: abs(wait) for queue, wait in sorted(poll.waits.items()) if wait <= 0}

    @cached_property
    def workers(self) -> list[WorkerInfo]:
        return self._admin.workers()

    def is_paused(self, queue: str) -> bool:
        return self.suspended or self.control.pauses(queue)

    def served_by(self, queue: str) -> int:
        return sum(worker.can_run(queue) for worker in self.workers)

    def is_unserved(self, queue: str) -> bool:
        return not self.is_paused(queue) and not self.served_by(queue)

    @cached_property
    def unserved(self) -> list[str]:
        return list(filter(self.is_unserved, self.oldest))

    def oldest_by_job(self, queues: list[str], now: float, shared: set[str]) -> dict[str, float]:
        """Like `oldest`, for the job classes that are near the front of these queues.

        They go by their short names, but by their full ones where the short one is `shared`.
        """
        driver, oldest = self._admin.driver, dict[str, float]()
        queues = [queue for queue in queues if queue in self.oldest]
        ids = [
            job_id
            for queue in queues
            for job_id in driver.browse("queued", 0, _LOOK_AHEAD // len(queues) + 1, queue=queue)[0]
        ]
        found = driver.glance(ids)
        names = {job_id: split_title(title)[0] for job_id, (title, _) in found.items()}
        unclear = [job_id for job_id, name in names.items() if name in shared]
        names = {job_id: name for job_id, name in names.items() if name not in shared}
        if unclear:
            names |= {job.id: job.read_payload().job for job in driver.jobs(unclear).values()}
        for job_id, name in names.items():
            _, due = found[job_id]
            oldest[name] = max(oldest.get(name, 0), now - due)
        return oldest
