"""Making sure that no worker outlives its demo, and that two demos never share their data.

A worker that was left behind would take the next demo's jobs, and send their mail to a server
that is gone.
"""

import fcntl
import os
import signal
import threading
import time
from pathlib import Path
from typing import IO

import click
from flask import Flask

VARIABLE = "DEMO_LIFELINE"  # It holds the number of a pipe whose other end only the demo has.
GRACE = 3  # seconds for a worker to hand its jobs back
LOCK_PATIENCE = GRACE + 2


def lock_data_folder(folder: Path) -> IO[str]:
    """The worker inherits this file, so the lock lasts until the last of the two has ended."""
    folder.mkdir(parents=True, exist_ok=True)
    file = (folder / "lock").open("w")
    give_up_at = time.monotonic() + LOCK_PATIENCE
    while time.monotonic() < give_up_at:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return file
        except BlockingIOError:
            time.sleep(0.1)
    file.close()
    raise click.ClickException(
        f"A demo is already running in {folder}. Stop it, or set DEMO_DIR to another folder."
    )


def end_with_the_demo(app: Flask, worker: str) -> None:
    """This receives `worker_started`. The worker's children need nothing: they die with it."""
    if pipe := os.environ.get(VARIABLE):
        threading.Thread(target=_stop_once_closed, args=[int(pipe)], daemon=True).start()


def _stop_once_closed(pipe: int) -> None:
    os.read(pipe, 1)  # This returns when the demo has ended, even if it was killed.
    # The second SIGTERM means "hand your jobs back now". SIGKILL is for a store that hangs.
    for number, pause in (signal.SIGTERM, 0.2), (signal.SIGTERM, GRACE), (signal.SIGKILL, 0):
        os.kill(os.getpid(), number)
        time.sleep(pause)
