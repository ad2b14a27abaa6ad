"""The app of `app.py` on one store: in this process, and as commands and workers."""

import json
from collections import Counter
from contextlib import ExitStack, contextmanager

from tests.support import QueueCli, free_port, wait_for

from .app import ON_THE_HOUR, STARTED, create_app
from .diary import notes
from .jobs import Customer, db

APP = "tests.released.app"
LEASE = 3  # The seconds of silence after which a worker counts as dead.


class Deployment(ExitStack):
    """Its `with` block is inside the app's context."""

    def __init__(self, store, folder):
        super().__init__()
        self.store = store
        self._settings = store.settings | {"FOLDER": str(folder), "QUEUE_RETRY_AFTER": LEASE}
        self._env = {f"FLASK_{name}": value for name, value in self._settings.items()}
        self._clis = []
        self.app = self.enter_context(self._open_app())

    def cli(self, release=None):
        """Real `flask queue` commands, with today's code or with that of a `Release`."""
        cli = release.cli(APP, self._env) if release else QueueCli(APP, self._env)
        self._clis.append(self.enter_context(cli))
        return cli

    def command(self, *args):
        """Run `flask queue ARGS` in this process, which is far quicker, and give its output."""
        result = self.app.test_cli_runner().invoke(args=["queue", *args], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    def status(self):
        return json.loads(self.command("status", "--json", "--period", "day"))

    def attempts(self):
        """The metrics of the last day, by job class, as in `{"Note": {"done": 2}}`."""
        jobs = {job["name"]: +Counter(job["attempts"]) for job in self.status()["jobs"]}
        return {name: dict(counts) for name, counts in jobs.items() if counts}

    def counts(self):
        """How many jobs are in each state."""
        return dict(sum((Counter(each["counts"]) for each in self.status()["queues"]), Counter()))

    @contextmanager
    def through_the_outbox(self):
        """Dispatch beside a write. On Redis, that is down meanwhile, so the outbox has the jobs."""
        down = f"redis://127.0.0.1:{free_port()}/0"
        with self._open_app(QUEUE_REDIS_URL=down):
            db.session.add(Customer(id=2, name="Bob"))
            yield
            db.session.commit()

    def wait_for(self, condition):
        return wait_for(condition, explain=self._transcript)

    def wait_for_notes(self, *texts):
        self.wait_for(lambda: set(texts) <= set(notes()))

    def wait_for_counts(self, **expected):
        self.wait_for(lambda: self.counts() == expected)

    @contextmanager
    def _open_app(self, **settings):
        app = create_app(**self._settings | settings)
        with app.app_context():
            try:
                yield app
            finally:
                db.session.remove()
                db.engine.dispose()

    def _transcript(self):
        processes = [process for cli in self._clis for process in cli.processes]
        return "\n".join(map(str, [self.counts(), notes(), *processes]))


def effects(by=None):
    """What the test's jobs have noted. The schedule is left out, since any hour may strike."""
    return [text for text in notes(by) if text not in (STARTED, ON_THE_HOUR)]


def attempts_of(worker):
    """What a worker that was started with `--json` has printed about jobs so far."""
    *lines, _ = worker.stdout.split("\n")
    return [line for line in map(json.loads, lines) if line["event"] == "job"]
