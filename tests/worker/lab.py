"""A test's view of the app: dispatch jobs, start workers, and watch what becomes of both."""

import json
from contextlib import ExitStack
from types import SimpleNamespace

import msgspec

from flask_queueing.admin.admin import Admin
from flask_queueing.app.runtime import current_runtime
from flask_queueing.attempts.setup import Setup
from flask_queueing.format.payload import FORMAT, Payload
from flask_queueing.jobs.current import current_client
from tests.support import QueueCli, wait_for
from tests.support.payloads import new_job

from .app import create_app
from .parts import Row, db

LEASE = 2


class Lab(ExitStack):
    def __init__(self, store, folder, **settings):
        super().__init__()
        self.store, self.folder = store, folder
        settings = store.settings | {"LAB": str(folder), "QUEUE_RETRY_AFTER": LEASE} | settings
        (folder / "diary").touch()
        self.app = create_app(**settings)
        with self.app.app_context():
            db.create_all()
            self.runtime = current_runtime()
            self.callback(db.engine.dispose)
        self.callback(self.runtime.connections.close)
        self.driver, self.admin = self.runtime.driver(), Admin(self.runtime)
        self.setup = Setup(self.runtime, self.admin.connection)
        env = {f"FLASK_{name}": value for name, value in settings.items()}
        self.cli = self.enter_context(QueueCli(create_app.__module__, env))
        self._crew = []

    def dispatch(self, job, **options):
        with self.app.app_context():
            return self.watch(job.dispatch(**options).id)

    def dispatch_many(self, jobs):
        with self.app.app_context():
            current_client().dispatch_many(jobs)

    def dispatch_unknown(self, name):
        """As another release would, which has a class of this name."""
        body = Payload(FORMAT, name, msgspec.Raw(b"{}"))
        self.driver.push([message := new_job(body, name)])
        return self.watch(message.id)

    def watch(self, subject):
        return Watched(self, subject)

    def work(self, *flags, **settings):
        """Start a worker, and return once it listens."""
        worker = self.cli.work(*flags, env={f"FLASK_{k}": v for k, v in settings.items()})
        worker.wait_for_output("is listening")
        return worker

    def crew(self, size):
        """At least `size` idle workers. Starting one is dear, so tests pass on their survivors."""
        self._crew = [worker for worker in self._crew if worker.running]
        if missing := range(size - len(self._crew)):
            self._crew += [self.cli.work("--queue", "default") for _ in missing]
            for worker in self._crew:
                worker.wait_for_output("is listening")
        return self._crew

    def worker_of(self, note):
        return next(worker for worker in self.cli.processes if worker.pid == note.supervisor)

    def command(self, *args):
        """Run `flask queue ARGS` in this process."""
        return self.app.test_cli_runner().invoke(args=["queue", *args])

    def diary(self, event):
        *lines, _ = (self.folder / "diary").read_text().split("\n")
        notes = (SimpleNamespace(**json.loads(line)) for line in lines if f'"{event}"' in line)
        return [note for note in notes if note.event == event]

    def rows(self, prefix=""):
        with self.app.app_context():
            query = db.select(Row.text).where(Row.text.startswith(prefix)).order_by(Row.id)
            return [text.removeprefix(prefix) for text in db.session.scalars(query)]

    def count(self, state, queue="default"):
        return self.driver.counts().get(queue, {}).get(state, 0)

    def wait_until_idle(self):
        def idle():
            counts = self.driver.counts().get("default", {})
            return not counts.keys() & {"queued", "delayed", "running"}

        # Twice, because on Redis the states are not counted in one instant.
        wait_for(lambda: idle() and idle(), explain=lambda: f"an end to {self.driver.counts()}")

    def transcript(self):
        return "\n".join(f"{p.command[1:]}\n{p.output[-3000:]}" for p in self.cli.processes)


class Watched:
    """One job."""

    def __init__(self, lab, job_id):
        self.lab, self.id = lab, job_id

    @property
    def info(self):
        return self.lab.admin.find(self.id)

    @property
    def state(self):
        return info.state if (info := self.info) else "done"

    @property
    def attempts(self):
        """The attempt number of every run."""
        return [note.attempt for note in self.notes("start")]

    @property
    def rows(self):
        return self.lab.rows(f"{self.id} ")

    def notes(self, event):
        return [note for note in self.lab.diary(event) if note.subject == self.id]

    def wait_for(self, event, times=1):
        """Return that note."""
        found = wait_for(
            lambda: self.notes(event)[times - 1 :],
            explain=lambda: f"{event} number {times} of {self.id}, {self.lab.transcript()}",
        )
        return found[0]

    def wait_until(self, state):
        wait_for(lambda: self.state == state, explain=lambda: f"{self.info} to be {state}")
        return self.info

    def let_go(self, attempt=None):
        (self.lab.folder / (f"{self.id}-{attempt}" if attempt else self.id)).touch()

    def finish(self):
        self.let_go()
        self.wait_for("end")
        return self.wait_until("done")
