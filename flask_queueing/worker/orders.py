"""The thread of a child that takes the supervisor's orders to interrupt a job."""

import os
import signal
import traceback
from collections.abc import Callable, Iterable
from contextlib import suppress

from ..attempts import stacks, unpatched
from ..attempts.attempt import Attempt
from ..attempts.interrupting import Interrupter
from ..errors import JobTimedOut
from ..format.notices import LastSeen
from ..format.outcomes import Cancelled
from ..jobs.interrupts import Stop, TimeIsUp
from ..support.text import duration
from .protocol import ORDERS, Order, decode_orders
from .threads import run_or_exit

_TRY_AGAIN_AFTER = 0.02  # seconds, while an interruption has not landed
_MOST_FRAMES = 30


class Orders:
    """It runs on a real thread, so it is heard even while a job blocks gevent or the event loop."""

    def __init__(self) -> None:
        self._running: Callable[[], Iterable[Attempt]] = list
        self._pipe = int(os.environ.pop(ORDERS))
        os.set_inheritable(self._pipe, False)
        self._partial_line = b""
        self._undelivered: list[Interrupter] = []

    def start(self, running: Callable[[], Iterable[Attempt]]) -> None:
        self._running = running
        unpatched.start_thread(run_or_exit, ("order taker", self._serve))

    def _serve(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # They are for the jobs.
        while True:
            os.set_blocking(self._pipe, not self._undelivered)
            with suppress(BlockingIOError):
                if not (data := os.read(self._pipe, 65536)):
                    return
                lines, _, self._partial_line = (self._partial_line + data).rpartition(b"\n")
                self._obey(decode_orders(lines))
            unpatched.sleep(_TRY_AGAIN_AFTER)
            self._undelivered = [each for each in self._undelivered if each.persist()]

    def _obey(self, orders: list[Order]) -> None:
        attempts = {(each.stored.id, each.stored.token): each for each in self._running()}
        for order in orders:
            attempt = attempts.get((order.job_id, order.token))
            if attempt and attempt.interrupter and not attempt.interrupter.cause:
                self._interrupt(attempt, attempt.interrupter, order)

    def _interrupt(self, attempt: Attempt, interrupter: Interrupter, order: Order) -> None:
        if order.is_cancel:
            attempt.cache.cancelled.add(order.job_id)  # This tells a bulk group which job is meant.
            interrupter.request(Stop(Cancelled()))
        else:
            place = stacks.as_traceback(interrupter.frames()[:_MOST_FRAMES])
            limit = duration(attempt.timeout, exact=True)
            error = JobTimedOut(f"The job was interrupted at its timeout of {limit}.")
            attempt.tell_worker(LastSeen("".join(traceback.format_tb(place))))
            interrupter.request(TimeIsUp(error.with_traceback(place)))
        self._undelivered.append(interrupter)
