"""What a child does under a supervisor of 0.1.0, which knows of no other protocol than its own."""

import logging
import os
import socket
from contextlib import suppress
from multiprocessing.connection import Connection, wait

from ..admin.presence import restart_up_to
from ..drivers.base import Driver
from ..format.presence import WORKER, WorkerInfo

log = logging.getLogger("flask_queueing")

_IDLE = b"[null,0,0,null,true]\n"  # To 0.1.0, this says: ready, and no job of the claim was begun.


def ask_supervisor_to_leave(driver: Driver, channels: list[tuple[int, int]]) -> None:
    """Ask through the store. A signal might be its second, and would then kill running jobs."""
    log.warning("Flask-Queueing has been upgraded, so this worker is asked to restart.")
    parent = socket.gethostname(), os.getppid()
    for worker in driver.records(WORKER, WorkerInfo).values():
        if (worker.host, worker.pid) == parent and not worker.dead:
            restart_up_to(driver, worker)
    # It looks for a restart only while it has a free lane. So seem ready, and decline each claim.
    journals = {Connection(channel): journal for channel, journal in channels}
    waiting: list[object] = list(journals)
    with suppress(EOFError, ConnectionError):
        while True:
            for channel in journals.keys() & waiting:
                os.write(journals[channel], _IDLE)
                channel.send_bytes(b"")
            waiting = list(wait(journals))
            for channel in journals.keys() & waiting:
                channel.recv_bytes()
