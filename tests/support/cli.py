import os
import sys
from contextlib import ExitStack
from pathlib import Path

from .processes import Process
from .waiting import PATIENCE

ROOT = Path(__file__).parents[2]


class QueueCli(ExitStack):
    """Runs `flask --app APP queue ...` for real. Leaving its `with` block kills what is left."""

    def __init__(self, app, env=None, cwd=ROOT):
        super().__init__()
        self.cwd = cwd
        self.processes = []
        # A developer's own settings must never point a test at their data.
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("FLASK_", "QUEUE_", "RQ_"))
        }
        self.env = inherited | {
            "FLASK_APP": str(app),
            "FLASK_SKIP_DOTENV": "1",
            "PYTHONPATH": str(ROOT),
            "COLUMNS": "200",
            **(env or {}),
        }

    def run(self, *args, check=True, timeout=PATIENCE, **options):
        """Run `flask queue ARGS` to its end, which must be a success unless `check` is false."""
        process = self.start(*args, **options)
        code = process.wait(timeout)
        assert code == 0 or not check, str(process)
        return process

    def work(self, *args, **options):
        """Start `flask queue work ARGS`, without waiting for it to be ready."""
        return self.start("work", *args, **options)

    def start(self, *args, **options):
        return self.spawn("flask", "queue", *args, **options)

    def spawn(self, program, *args, env=None, input=""):
        """Start any program of this Python environment (`rq`, `python`) with the app's settings."""
        variables = {name: str(value) for name, value in (self.env | (env or {})).items()}
        command = [Path(sys.executable).with_name(program), *args]
        process = self.enter_context(Process(command, input=input, env=variables, cwd=self.cwd))
        self.processes.append(process)
        return process
