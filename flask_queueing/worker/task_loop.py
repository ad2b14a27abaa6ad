"""A child that runs `async def` jobs side by side, on the event loop of its main thread."""

import asyncio
import gc
import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from contextvars import Context
from functools import partial

from ..app.transaction import keep_transactions_apart
from ..attempts.attempt import Attempt
from ..attempts.awaiting import can_share_a_loop, new_loop
from ..attempts.claim_cache import ClaimCache
from ..attempts.interrupting import Interrupter
from ..attempts.loop import bridge
from ..attempts.loop.borrower import Borrower
from ..attempts.loop.database import share_databases
from ..attempts.loop.lines import Line
from ..attempts.setup import Setup
from ..format.outcomes import RETURNED, Done, Ending, Failed
from ..format.stored import StoredJob
from ..jobs.spec import specs
from .journal import Journal
from .loop_page import LoopPage
from .process_state import ProcessState
from .protocol import Entry, take_claims

_TICK_EVERY = 0.05
_RING_WITHIN = 0.02  # seconds in which endings gather, to be settled together
_STALL = 0.5  # seconds; a job that blocks the loop for so long may make others miss their deadlines
_MOST_ERRORS = 10_000
_COLLECT_AFTER = 20_000  # new objects; most then go with their job before any collection


class TaskLoop:
    """Starts a task for each job that it is sent, and journals what happens."""

    def __init__(self, setup: Setup, state: ProcessState, journal: Journal, page: LoopPage) -> None:
        self._setup, self._state, self._journal, self._page = setup, state, journal, page
        self._loop = new_loop()
        self._received = bytearray()
        self._numbered = 0
        self._tasks: dict[int, asyncio.Task[None]] = {}
        self._attempts: dict[int, Attempt] = {}
        self._errors: dict[str, BaseException | None] = {}  # by job, for the calls of `failed()`
        self._ticker: asyncio.TimerHandle | None = None
        self._ringer: asyncio.TimerHandle | None = None
        self._is_dismissed = False

    def attempts(self) -> Iterable[Attempt]:
        return list(self._attempts.values())

    def run(self) -> None:
        share_databases()
        gc.set_threshold(max(gc.get_threshold()[0], _COLLECT_AFTER))
        asyncio.set_event_loop(self._loop)
        self._loop.add_reader(self._journal.socket, self._receive)
        with suppress(ConnectionError), self._journal.socket:
            self._journal.greet()
            while not self._is_dismissed:
                with suppress(SystemExit, KeyboardInterrupt):  # from a task that a job has started
                    self._loop.run_forever()
        self._loop.close()

    def _receive(self) -> None:
        data = b""
        with suppress(ConnectionError):
            data = self._journal.socket.recv(2**18)
        if not data:
            self._is_dismissed = True
            self._loop.stop()
        self._received += data
        for claim in take_claims(self._received):
            if not self._tasks:
                self._state.begin_shared_job()
            cache = ClaimCache()
            for job in claim.jobs:
                number = self._numbered = self._numbered + 1
                work = self._run(number, job, cache)
                self._tasks[number] = asyncio.Task(work, loop=self._loop, context=Context())
            if self._ticker is None:
                self._tick()

    def _tick(self) -> None:
        self._page.tick(time.monotonic())
        Line.move_all()  # A thread may have made room.
        self._ticker = self._loop.call_later(_TICK_EVERY, self._tick) if self._tasks else None

    async def _run(self, number: int, job: StoredJob, cache: ClaimCache) -> None:
        tell = partial(self._journal.pass_on, task=number)
        attempt = self._attempts[number] = Attempt(self._setup, job, cache=cache, on_notice=tell)
        attempt.interrupter = Interrupter()
        if hook := attempt.payload.hook:
            attempt.cause = self._errors.pop(hook.job_id, None)
        self._journal.write(Entry(None, attempt.timeout, time.monotonic(), task=number))
        if (spec := specs.get(attempt.payload.job)) and not can_share_a_loop(spec):
            self._end(Entry(RETURNED, task=number, is_plain=True))
            return
        guest = _Job(attempt, attempt.interrupter, number, self._page, self._excuse_others)
        bridge.current_guest.set(guest)
        keep_transactions_apart()  # A dispatch must not follow a neighbour's transaction.
        ending = await bridge.call(guest, attempt.run)
        guest.leave()
        if self._journal.is_in_a_forked_copy:  # The job forked, and its copy has come back here.
            os._exit(0 if isinstance(ending.outcome, Done) else 1)
        self._keep_error(attempt, ending)
        self._end(Entry(ending, task=number))

    def _end(self, entry: Entry) -> None:
        self._journal.write(entry)
        del self._tasks[entry.task], self._attempts[entry.task]
        if not self._tasks:
            self._state.end_shared_job(on_main_thread=True)
            self._journal.ring()
        elif entry.ended and entry.ended.locks:
            self._journal.ring()  # Other jobs may be waiting for these locks.
        elif self._ringer is None:
            self._ringer = self._loop.call_later(_RING_WITHIN, self._ring, context=Context())

    def _ring(self) -> None:
        self._ringer = None
        self._journal.ring()

    def _keep_error(self, attempt: Attempt, ending: Ending) -> None:
        if isinstance(ending.outcome, Failed) and ending.outcome.has_hook:
            self._errors[attempt.stored.id] = attempt.error
            if len(self._errors) > _MOST_ERRORS:  # Some hooks have gone to other workers.
                del self._errors[next(iter(self._errors))]

    def _excuse_others(self, blocker: Attempt) -> None:
        blocker.has_blocked_others = True
        for attempt in self._attempts.values():
            attempt.was_held_up = not attempt.has_blocked_others


class _Job(Borrower):
    """Shows the supervisor when this job has the loop, and notices if it keeps it for long."""

    def __init__(
        self,
        attempt: Attempt,
        interrupter: Interrupter,
        number: int,
        page: LoopPage,
        on_stall: Callable[[Attempt], None],
    ) -> None:
        super().__init__(interrupter, attempt.tell_worker)
        self._attempt, self._number, self._page, self._on_stall = attempt, number, page, on_stall
        self._step_began = 0.0

    def before_step(self) -> None:
        self._page.show_task(self._number)
        self._step_began = time.monotonic()

    def after_step(self) -> None:
        self._page.show_task(0)
        if time.monotonic() - self._step_began > _STALL:
            self._on_stall(self._attempt)
        super().after_step()
