"""Job middleware. Any `callable(job, call_next)` is one; these hold across all workers."""

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from msgspec import Struct

from . import gates, units
from .drivers.base import Transaction
from .errors import DefinitionError, StoreUnavailable, checked
from .jobs import Queueable
from .message import digest
from .outcome import Fail, Wait
from .run import Run

__all__ = ["FailOnException", "RateLimited", "Skip", "ThrottlesExceptions", "WithoutOverlapping"]

log = logging.getLogger("flask_queueing")

Next = Callable[[], Any]


class _Gate:
    """A middleware that may make a job wait, at no cost in tries."""

    def __call__(self, job: Queueable, call_next: Next) -> Any:
        run = job._run
        if not run.token:
            return call_next()
        key = self._key(job)
        line = gates.line_at(key, run.queue)
        if key in run.memo:  # An earlier job of this claim has just been turned away.
            raise run.memo[key].with_traceback(None)
        run.commit()  # On SQLite, the gate could not write past this session's own lock.
        try:
            wait = self._enter(run, key, line)
        except StoreUnavailable:
            wait = Wait("", 1)
        if wait:
            run.memo[key] = wait
            raise wait
        if run.waited_for == line:
            run.waited_for = ""
        return self._inside(run, key, line, call_next)

    def _key(self, job: Queueable) -> str:
        raise NotImplementedError

    def _enter(self, run: Run, key: str, line: str) -> Wait | None:
        raise NotImplementedError

    def _inside(self, run: Run, key: str, line: str, call_next: Next) -> Any:
        return call_next()


def _parsed(owner: object, name: str, parse: Callable[[Any], Any], value: object) -> Any:
    return checked(DefinitionError, f"{type(owner).__name__}'s {name}", parse, value)


def _afterwards(run: Run, work: Callable[[Transaction], object]) -> None:
    """Bookkeeping after `handle`, whose failure must not turn a finished job into a failed one."""
    try:
        run.driver.transact(work)
    except StoreUnavailable as error:
        log.warning("%s", error)


class WithoutOverlapping(_Gate):
    """At most `slots` jobs with this key run at once: of this class or, if `shared`, of any."""

    def __init__(self, key: object = "", slots: int = 1, *, shared: bool = False) -> None:
        self._name, self._shared = key, shared
        self._slots: int = _parsed(self, "slots", units.count, slots)

    def _key(self, job: Queueable) -> str:
        return gates.OVERLAP + digest("" if self._shared else job._spec.name, self._name)

    def _enter(self, run: Run, key: str, line: str) -> Wait | None:
        def work(tx: Transaction) -> bool:
            came_from = line if run.waited_for == line else ""
            return gates.acquire(tx, key, self._slots, run.id, run.token, came_from)

        return None if run.driver.transact(work) else Wait(line)

    def _inside(self, run: Run, key: str, line: str, call_next: Next) -> Any:
        try:
            if session := run.runtime.session():
                session.expire_all()  # The job's models were loaded before the lock was ours.
            return call_next()
        finally:
            # If this is not reached, or fails, the workers' upkeep frees the lock.
            _afterwards(run, lambda tx: gates.release(tx, key, run.id, run.token))


class RateLimited(_Gate):
    """Limits the starts of jobs with this key in any period: `RateLimited("mail", "50/minute")`."""

    _BUCKETS = 100

    def __init__(self, key: object, rate: str) -> None:
        self._name = key
        self._limit, self._period = _parsed(self, "rate", units.rate, rate)

    def _key(self, job: Queueable) -> str:
        return "rate:" + digest(self._name, self._period)

    def _enter(self, run: Run, key: str, line: str) -> Wait | None:
        def work(tx: Transaction) -> Wait | None:
            # A log of starts. Those that are close together share an entry, at the latest's time.
            starts = tx.get(key, list[tuple[float, int]]) or []
            starts = [entry for entry in starts if entry[0] + self._period > tx.now]
            if sum(count for _, count in starts) >= self._limit:
                return Wait(line, float(starts[0][0] + self._period - tx.now))
            width = self._period / self._BUCKETS
            shared = starts.pop()[1] if starts and starts[-1][0] // width == tx.now // width else 0
            tx.put(key, [*starts, (tx.now, shared + 1)], self._period)
            if run.waited_for == line:
                gates.pass_on(tx, line)
            return None

        return run.driver.transact(work)


class _Circuit(Struct):
    failures: int = 0
    open_until: float = 0


class ThrottlesExceptions(_Gate):
    """A circuit breaker: after `limit` failures in a row, jobs with this key wait for `cooldown`.

    One job then goes first. If it succeeds the others follow; if not, they wait again.
    """

    def __init__(self, key: object = None, limit: int = 10, cooldown: units.Duration = 60) -> None:
        self._name = key
        self._limit: int = _parsed(self, "limit", units.count, limit)
        self._cooldown: float = _parsed(self, "cooldown", units.positive_seconds, cooldown)

    def _key(self, job: Queueable) -> str:
        return "circuit:" + digest(job._spec.name if self._name is None else self._name)

    def _enter(self, run: Run, key: str, line: str) -> Wait | None:
        def work(tx: Transaction) -> Wait | None:
            circuit = tx.get(key, _Circuit) or _Circuit()
            if circuit.failures < self._limit:
                if run.waited_for == line:
                    gates.pass_on(tx, line)
                return None
            if circuit.open_until > tx.now:
                return Wait(line, circuit.open_until - tx.now)
            # This job goes first, and the circuit stays open behind it.
            self._save(tx, key, circuit)
            tx.wake(line, 1)  # Should this one never report back, the next is there to try.
            return None

        closed = run.waited_for != line and run.driver.get(key, _Circuit) is None
        return None if closed else run.driver.transact(work)

    def _inside(self, run: Run, key: str, line: str, call_next: Next) -> Any:
        def count_failure(tx: Transaction) -> None:
            circuit = tx.get(key, _Circuit) or _Circuit()
            circuit.failures += 1
            self._save(tx, key, circuit)

        def close(tx: Transaction) -> None:
            if tx.get(key, _Circuit):
                tx.delete(key)
                gates.pass_on(tx, line)

        try:
            result = call_next()
        except Exception:
            _afterwards(run, count_failure)
            raise
        with suppress(StoreUnavailable):
            if run.driver.get(key, _Circuit):  # A look costs far less than a transaction.
                _afterwards(run, close)
        return result

    def _save(self, tx: Transaction, key: str, circuit: _Circuit) -> None:
        circuit.open_until = tx.now + self._cooldown
        tx.put(key, circuit, max(10 * self._cooldown, 3600))


class FailOnException:
    """Fail for good, with no more tries, on these exceptions."""

    def __init__(self, *kinds: type[BaseException]) -> None:
        if not kinds or not all(
            isinstance(k, type) and issubclass(k, BaseException) for k in kinds
        ):
            raise DefinitionError(
                "Give FailOnException exception classes: FailOnException(KeyError)."
            )
        self._kinds = kinds

    def __call__(self, job: Queueable, call_next: Next) -> Any:
        try:
            return call_next()
        except self._kinds as error:
            raise Fail(error) from None


class Skip:
    """Drop the job without running it if `condition`, a value or a function, is true."""

    def __init__(self, condition: object | Callable[[], object]) -> None:
        self._condition = condition

    def __call__(self, job: Queueable, call_next: Next) -> Any:
        skip = self._condition() if callable(self._condition) else self._condition
        return None if skip else call_next()
