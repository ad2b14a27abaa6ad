"""The app of `ours.py`, with jobs that have priorities and fair keys."""

from .ours import Tiny, app, hold, install, queue

__all__ = ["app", "hold", "install", "newcomer", "ranked"]


class ForTenant(Tiny):
    tenant: int

    def fair_key(self) -> int:
        return self.tenant


def ranked(numbers, keys, priorities):
    """With neither keys nor priorities, the jobs are plain."""
    jobs = (ForTenant(number, number % keys) if keys else Tiny(number) for number in numbers)
    if priorities:
        jobs = (job.using(priority=job.number % priorities) for job in jobs)
    queue.dispatch_many(jobs)


def newcomer(number):
    ForTenant(number, -1).dispatch()
