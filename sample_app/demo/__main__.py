"""Starts the shop, a mail server and a real worker, and stops them all on Ctrl-C."""

import logging
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

import click
from werkzeug.serving import make_server

from flask_queueing.errors import QueueError

from . import lifeline
from .app import data_folder, prepare_data_folder
from .mail_server import MailServer
from .web import Web

FLASK = [sys.executable, "-m", "flask", "--app", "sample_app.demo.worker"]


@click.command()
@click.option(
    "--port", envvar="PORT", type=click.IntRange(0, 65535), default=8000, show_envvar=True
)
def main(port: int) -> None:
    """Run the sample shop. Its data is kept in instance/demo, or in DEMO_DIR."""
    # Leave the terminal to the worker. The timeline shows what fails inside a request.
    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    logging.getLogger("flask_queueing.jobs").setLevel(logging.CRITICAL)
    with ExitStack() as stack:
        lock = stack.enter_context(lifeline.lock_data_folder(data_folder()))
        listener = stack.enter_context(listen(port))
        port = listener.getsockname()[1]

        mail_server = MailServer(data_folder() / "inbox")
        prepare_data_folder(port, mail_server.port)
        mail_server.switch("healthy")
        stack.callback(mail_server.switch, "down")

        migrate_earlier_data()
        try:
            web = Web(mail_server)
        except QueueError as error:
            raise click.ClickException(str(error)) from None
        server = make_server("127.0.0.1", port, web, threaded=True, fd=listener.fileno())
        threading.Thread(target=server.serve_forever, args=[0.1]).start()
        stack.callback(server.shutdown)

        # The worker ends first: the job that it finishes may need both servers.
        pipe, _ = os.pipe()  # Nothing closes our end but the end of this process.
        sys.exit(keep_a_worker_running(port, partial(start_worker, pipe, lock.fileno())))


def listen(port: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise click.ClickException(f"Port {port}: {reason}. Set PORT to another one.") from None


def migrate_earlier_data() -> None:
    """An older release may have written it. A failure shows again when the worker starts."""
    if (data_folder() / "shop.db").exists():
        subprocess.run([*FLASK, "queue", "migrate"], capture_output=True, check=False)


def keep_a_worker_running(port: int, start_worker: Callable[[], subprocess.Popen[bytes]]) -> int:
    """Start it again after `flask queue restart`, as a process manager would."""
    stopping = False

    def stop(*_: object) -> None:
        nonlocal stopping
        stopping = True
        worker.terminate()

    worker = start_worker()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, stop)
    click.secho(f"\nThe shop is open at http://127.0.0.1:{port}", bold=True)
    click.echo("Its inbox is at /inbox/, and the dashboard at /queue/. Ctrl-C stops it all.\n")
    while worker.wait() == 0 and not stopping:
        worker = start_worker()
        if stopping:
            worker.terminate()
    return 0 if stopping else worker.returncode


def start_worker(pipe: int, lock: int) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [*FLASK, "queue", "work", "--processes", "2"],
        env=os.environ | {lifeline.VARIABLE: str(pipe)},
        pass_fds=[pipe, lock],
        stdin=subprocess.DEVNULL,
        # In a group of its own it gets each Ctrl-C once, from here. Twice would mean "stop now".
        process_group=0,
    )


if __name__ == "__main__":
    main(prog_name="scripts/demo")
