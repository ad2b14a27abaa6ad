import time
from pathlib import Path

from flask_queueing import Job

RELEASE = "first"


class Hold(Job):
    """Runs until the file `gate` exists."""

    gate: str

    job_name = "hold"
    timeout = 300

    def handle(self) -> None:
        print(f"{RELEASE} release starts {Path(self.gate).name}")
        while not Path(self.gate).exists():
            time.sleep(0.02)
        print(f"{RELEASE} release ends {Path(self.gate).name}")
