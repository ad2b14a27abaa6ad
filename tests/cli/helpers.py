"""Two ways to run commands: in this process on a `Site`, and for real on a copy of `project/`."""

import json
import shutil
from pathlib import Path

import msgspec

from flask_queueing import Job
from flask_queueing.format.payload import FORMAT, Payload
from flask_queueing.format.presence import WORKER, WorkerInfo
from flask_queueing.support.ids import new_id
from tests.support.payloads import new_job


class Raise(Job):
    text: str = "It broke."

    tries = 1

    def handle(self):
        raise ValueError(self.text)


class Commands:
    def __init__(self, site):
        self._runner = site.app.test_cli_runner()

    def run(self, *args, **options):
        return self._runner.invoke(args=["queue", *args], catch_exceptions=False, **options)

    def __call__(self, *args, **options):
        """The output of a command that must succeed."""
        result = self.run(*args, **options)
        assert result.exit_code == 0, result.output
        return result.output

    def json(self, *args):
        return json.loads(self.run(*args, "--json").stdout)

    def error(self, *args, **options):
        """The one line of a command that must fail."""
        result = self.run(*args, **options)
        assert result.exit_code != 0, result.output
        (line,) = result.stderr.splitlines()
        return line


def fail(site, *texts, queue=None):
    ids = [Raise(text).dispatch(queue=queue).id for text in texts or ["It broke."]]
    site.work()
    return ids


def announce_worker(driver, **fields):
    """Store the record that a worker's heartbeat would."""
    now = driver.now()
    usual = {"id": new_id(), "host": "box", "pid": 7, "queues": [], "started": now, "seen": now}
    worker = WorkerInfo(**usual | fields)
    driver.transact(lambda tx: tx.put(WORKER + worker.id, worker))


def copy_project(folder):
    ignored = shutil.ignore_patterns("__pycache__")
    return shutil.copytree(Path(__file__).with_name("project"), folder, ignore=ignored)


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))


def queue_hold(site, gate):
    """Queue the project's `Hold`, whose class this process does not have."""
    body = Payload(FORMAT, "hold", msgspec.Raw(json.dumps({"gate": str(gate)}).encode()))
    site.driver.push([new_job(body, "hold", timeout=300)])
    return gate
