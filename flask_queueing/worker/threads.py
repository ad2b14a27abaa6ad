"""Starting the worker's own threads, none of which may die in silence."""

import logging
import os
import threading
from collections.abc import Callable

log = logging.getLogger("flask_queueing")


def start_thread(name: str, work: Callable[[], object]) -> threading.Thread:
    thread = threading.Thread(target=run_or_exit, args=[name, work], name=name, daemon=True)
    thread.start()
    return thread


def run_or_exit(name: str, work: Callable[[], object]) -> None:
    """A process that has lost a thread would only seem to work. One that has died is replaced."""
    try:
        work()
    except BaseException:
        try:
            log.critical("The worker's %s has broken, so its process exits.", name, exc_info=True)
        finally:
            os._exit(1)
