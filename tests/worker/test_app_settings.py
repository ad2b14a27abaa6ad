"""A worker does its work whatever the app sets for the whole process."""

import os
import signal

import pytest

from tests.worker import jobs

GEVENT = "from gevent import monkey; monkey.patch_all()"
MEDDLING = """
import os, signal, socket, sys
socket.setdefaulttimeout(0.5)
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
signal.signal(signal.SIGTERM, lambda *_: os._exit(9))
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
os.chdir("/")
"""
CLOSING = "import os, sys; sys.stdout.close(); os.close(1)"

# `flask` imports the queue before the app does. A script does it afterwards.
APP = """
{prologue}
from tests.worker.app import create_app
from tests.worker.jobs import Quick

class Patched(Quick):
    job_name = "patched"

    def work(self):
        import socket
        self.note("socket", module=socket.socket.__module__)

if __name__ == "__main__":
    from flask.cli import FlaskGroup
    FlaskGroup(create_app=create_app)()
"""


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize(
    ("prologue", "command", "threads"),
    [
        (GEVENT, ["flask", "--app", "manage"], 1),
        (GEVENT + MEDDLING, ["python", "manage.py"], 2),
        (MEDDLING + CLOSING, ["flask", "--app", "manage"], 1),
    ],
    ids=["gevent after us", "gevent and more before us", "meddling"],
)
def test_jobs_run_time_out_and_stop(lab, prologue, command, threads):
    (lab.folder / "manage.py").write_text(APP.format(prologue=prologue))
    lab.cli.cwd = lab.folder
    worker = lab.cli.spawn(*command, "queue", "work", "--threads", threads)
    worker.wait_for_output("is listening")

    module = lab.dispatch_unknown("patched").wait_for("socket").module
    assert module.startswith("gevent") == (GEVENT in prologue)
    assert "timeout of 1 s" in lab.dispatch(jobs.Spinning()).wait_until("failed").error

    held = [lab.dispatch(jobs.Fragile()) for _ in range(threads)]
    for job in held:
        os.kill(job.wait_for("start").pid, signal.SIGTERM)
    worker.send_signal(signal.SIGTERM)
    worker.wait_for_output("Finishing the current job")
    assert [job.finish().result for job in held] == [1] * threads
    assert worker.wait() == 0 and "Traceback" not in worker.output
