"""Job middleware. Any `callable(job, call_next)` is one; these hold across all workers."""

import inspect
import logging
from abc import abstractmethod
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from .attempts.attempt import Attempt
from .attempts.reservations import Reservable
from .drivers.base import Transaction
from .errors import DefinitionError, StoreUnavailable, checked
from .format.notices import InCircuit
from .format.outcomes import Blocked, Postponed
from .jobs.base import Queueable
from .jobs.current import attempt_of
from .jobs.interrupts import Fail, Wait
from .rules import circuits, locks
from .rules.rate_limits import Rate, give_back_starts, try_to_start
from .rules.reserving import ClosedCircuit, Slot
from .rules.wait_lists import has_jobs, wait_list_at
from .support import units
from .support.ids import digest

__all__ = ["FailOnException", "RateLimited", "Skip", "ThrottlesExceptions", "WithoutOverlapping"]

log = logging.getLogger("flask_queueing")

Next = Callable[[], Any]
ErrorTest = Callable[[Any], object]  # It is given an exception.


class _Limit(Reservable):
    """A middleware that may make a job wait, at no cost in tries."""

    def __call__(self, job: Queueable, call_next: Next) -> Any:
        attempt = attempt_of(job)
        if not isinstance(attempt, Attempt):
            return call_next()  # Under `dispatch_sync` there is no queue to wait on.
        attempt.has_met_a_limit = True
        key = self.need(attempt.payload.job).key
        wait_list = wait_list_at(key, attempt.stored.queue)
        if attempt.waited_for != wait_list and attempt.cache.use_pass(attempt.stored.id, key):
            return self._run_with_pass(attempt, key, call_next)
        # If an earlier job of this claim has just been refused, there is no need to ask again.
        # A job that has waited does ask, because it may be ahead of that one.
        refusal = None if attempt.waited_for == wait_list else attempt.cache.known_refusal(key)
        if refusal := refusal or self._ask(attempt, key, wait_list):
            attempt.cache.refusals[key] = refusal
            raise Wait(refusal)
        if attempt.waited_for == wait_list:
            attempt.waited_for = ""
        return self._run_after_asking(attempt, key, wait_list, call_next)

    def _ask(self, attempt: Attempt, key: str, wait_list: str) -> Blocked | Postponed | None:
        attempt.prepare_to_ask_the_store()
        try:
            return self._enter(attempt, key, wait_list)
        except StoreUnavailable:
            return Postponed(1)

    @abstractmethod
    def _enter(self, attempt: Attempt, key: str, wait_list: str) -> Blocked | None: ...

    def _run_with_pass(self, attempt: Attempt, key: str, call_next: Next) -> Any:
        """The job was let through before it was loaded, together with others of its claim."""
        return call_next()

    def _run_after_asking(self, attempt: Attempt, key: str, wait_list: str, call_next: Next) -> Any:
        return call_next()


def _parsed(owner: object, name: str, parse: Callable[[Any], Any], value: object) -> Any:
    return checked(DefinitionError, f"{type(owner).__name__}'s {name}", parse, value)


def _error_test(given: object) -> ErrorTest:
    """An exception class, or a function that tests an exception."""
    if isinstance(given, type) and issubclass(given, BaseException):
        return lambda error: isinstance(error, given)
    if isinstance(given, type) or not callable(given) or inspect.iscoroutinefunction(given):
        raise ValueError(f"{given!r} is neither an exception class nor a plain function")
    # The queue's own ways to end an attempt, such as `release()`, are no business of a function's.
    return lambda error: isinstance(error, Exception) and given(error)


def _afterwards(attempt: Attempt, work: Callable[[Transaction], object]) -> None:
    """Bookkeeping after `handle`, whose failure must not turn a finished job into a failed one."""
    try:
        attempt.driver.transact(work)
    except StoreUnavailable as error:
        log.warning("%s", error)


class WithoutOverlapping(_Limit):
    """At most `slots` jobs with this key run at once: of this class or, if `shared`, of any."""

    def __init__(self, key: object = "", slots: int = 1, *, shared: bool = False) -> None:
        self._name, self._shared = key, shared
        self._slots: int = _parsed(self, "slots", units.count, slots)

    def need(self, job_name: str) -> Slot:
        return Slot(
            locks.OVERLAP + digest("" if self._shared else job_name, self._name), self._slots
        )

    def _enter(self, attempt: Attempt, key: str, wait_list: str) -> Blocked | None:
        """The lock is released as the job is settled or, after a crash, by the workers' upkeep."""
        job, cache = attempt.stored, attempt.cache
        came_from = wait_list if attempt.waited_for == wait_list else None

        def work(tx: Transaction) -> bool:
            locks.release(tx, cache.holds_to_release([key]))
            return locks.acquire(tx, key, self._slots, job, came_from=came_from)

        if not attempt.driver.transact(work):
            return Blocked(wait_list)
        cache.locks.setdefault(job.id, []).append(key)
        return None

    def _run_after_asking(self, attempt: Attempt, key: str, wait_list: str, call_next: Next) -> Any:
        if session := attempt.runtime.session():
            session.expire_all()  # The job's models were loaded before the lock was ours.
        return call_next()


class RateLimited(_Limit):
    """Limits the starts of jobs with this key in any period: `RateLimited("mail", "50/minute")`."""

    def __init__(self, key: object, rate: str) -> None:
        self._name = key
        self._limit, self._period = _parsed(self, "rate", units.rate, rate)

    def need(self, job_name: str) -> Rate:
        key = "rate:" + digest(self._name, self._period)
        return Rate(key, digest(self._name), self._limit, self._period)

    def _enter(self, attempt: Attempt, key: str, wait_list: str) -> Blocked | None:
        rate, waited = self.need(attempt.payload.job), attempt.waited_for == wait_list
        others_wait = waited and has_jobs(attempt.driver, wait_list)
        expired = attempt.cache.starts.pop(key, None)  # reserved, but too long ago to be used
        attempt.cache.refusals.pop(key, None)

        def work(tx: Transaction) -> Blocked | None:
            tx.load(rate.records(wait_list, waited=waited))
            if expired:
                give_back_starts(tx, expired)
            return try_to_start(tx, rate, wait_list, waited=waited, others_wait=others_wait)

        return attempt.driver.transact(work)


class ThrottlesExceptions(_Limit):
    """A circuit breaker: after `limit` failures in a row, jobs with this key wait for `cooldown`.

    One job then goes first. If it succeeds the others follow; if not, they wait again.
    With `when`, an exception counts only if `when(error)` is true. Timeouts and crashes all count.
    """

    def __init__(
        self,
        key: object = None,
        limit: int = 10,
        cooldown: units.Duration = 60,
        *,
        when: type[Exception] | ErrorTest = Exception,
    ) -> None:
        self._name = key
        self._counts: ErrorTest = _parsed(self, "when", _error_test, when)
        self._limit: int = _parsed(self, "limit", units.count, limit)
        self._cooldown: float = _parsed(self, "cooldown", units.positive_seconds, cooldown)

    def need(self, job_name: str) -> ClosedCircuit:
        return ClosedCircuit("circuit:" + digest(job_name if self._name is None else self._name))

    def _enter(self, attempt: Attempt, key: str, wait_list: str) -> Blocked | None:
        waited = attempt.waited_for == wait_list
        if not waited and attempt.driver.get(key, circuits.Circuit) is None:
            return None  # A look costs far less than a transaction.
        delay = attempt.driver.transact(
            lambda tx: circuits.try_to_pass(
                tx, key, self._limit, self._cooldown, wait_list, waited=waited
            )
        )
        return None if delay is None else Blocked(wait_list, delay)

    def _run_with_pass(self, attempt: Attempt, key: str, call_next: Next) -> Any:
        attempt.tell_worker(InCircuit(key, self._cooldown))
        try:
            return call_next()
        except BaseException as error:
            if not isinstance(error, Wait):
                attempt.cache.void_passes()
            # A bulk group is split, and the failure counts when the guilty job runs alone.
            if isinstance(error, Exception) and not attempt.is_in_a_group and self._counts(error):
                _afterwards(attempt, lambda tx: circuits.count_failure(tx, key, self._cooldown))
            raise

    def _run_after_asking(self, attempt: Attempt, key: str, wait_list: str, call_next: Next) -> Any:
        result = self._run_with_pass(attempt, key, call_next)
        with suppress(StoreUnavailable):
            if attempt.driver.get(key, circuits.Circuit):
                _afterwards(attempt, lambda tx: circuits.close(tx, key, wait_list))
        return result


class FailOnException:
    """Fail for good on exceptions of these classes, or on those for which a function is true."""

    def __init__(self, *kinds: type[BaseException] | ErrorTest) -> None:
        try:
            self._tests = [_error_test(kind) for kind in kinds]
        except ValueError:
            self._tests = []
        if not self._tests:
            raise DefinitionError(
                "Give FailOnException exception classes, as in FailOnException(KeyError), "
                "or a function that is given the exception."
            )

    def __call__(self, job: Queueable, call_next: Next) -> Any:
        try:
            return call_next()
        except BaseException as error:
            if any(test(error) for test in self._tests):
                raise Fail(error) from None
            raise


class Skip:
    """Drop the job without running it if `condition`, a value or a function, is true."""

    def __init__(self, condition: object | Callable[[], object]) -> None:
        self._condition = condition

    def __call__(self, job: Queueable, call_next: Next) -> Any:
        skip = self._condition() if callable(self._condition) else self._condition
        return None if skip else call_next()
