"""Running chores at intervals, on a thread of their own."""

import logging
import math
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from ..drivers.sql.link import StoreLocked
from ..errors import StoreUnavailable
from .threads import start_thread

log = logging.getLogger("flask_queueing")


@dataclass
class Chore:
    """`work` may return the seconds until it should run again, in place of `every`."""

    work: Callable[[], float | None]
    every: float
    due: float = 0


class Routine:
    """Runs some chores, each inside `setting()`. A chore that fails is simply due again later."""

    def __init__(
        self, *chores: Chore, setting: Callable[[], AbstractContextManager[object]] = nullcontext
    ) -> None:
        self._chores, self._setting = chores, setting
        self._bell = threading.Event()
        self._stopped = False
        self._thread: threading.Thread | None = None

    def start(self) -> None:
        """The first round runs in the caller, so that a wrong set-up stops the start."""
        for chore in self._chores:
            self._do(chore)
        self._thread = start_thread("routine", self._loop)

    def hurry(self, chore: Chore, within: float = 0) -> None:
        if (due := time.monotonic() + within) < chore.due:
            chore.due = due
            self._bell.set()

    def stop(self) -> None:
        self._stopped = True
        self._bell.set()
        if self._thread:
            self._thread.join(timeout=5)

    def _loop(self) -> None:
        while not self._stopped:
            self._bell.clear()
            for chore in self._chores:
                if chore.due <= time.monotonic() and not self._stopped:
                    try:
                        self._do(chore)
                    except StoreUnavailable as error:
                        log.debug("%s", error)  # The supervisor reports outages.
                    except BaseException:  # The app's own code may even call `sys.exit` here.
                        log.exception("The worker's upkeep failed, and will be tried again.")
            self._bell.wait(min(chore.due for chore in self._chores) - time.monotonic())

    def _do(self, chore: Chore) -> None:
        # All chores are due on a common grid, so that they share their wake-ups.
        chore.due = (math.floor(time.monotonic() / chore.every) + 1) * chore.every
        try:
            with self._setting():
                wait = chore.work()
        except StoreLocked as error:
            log.debug("%s", error)
            wait = min(chore.every, 1)  # The pause gives other threads a turn with the connection.
        if wait is not None:
            chore.due = time.monotonic() + wait
