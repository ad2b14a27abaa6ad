"""What workers say about themselves, and what operators tell them."""

import msgspec
from msgspec import Struct

CONTROL = "control"  # A worker reads this record before every claim.
WORKER = "worker:"
WORKER_FILE = "worker-"  # On SQLite, a worker's heartbeats go to this file beside the database.
CANCEL = "cancel:"  # This record asks whichever worker runs the job to stop it.


class ShownJob(Struct):
    """A running job, as its worker shows it."""

    id: str
    name: str
    queue: str
    started: float
    progress: tuple[float, float] | None = None
    step: str = ""  # the durable step that it is inside
    progress_message: str = ""


class WorkerInfo(Struct, omit_defaults=True):
    """What a worker says about itself in each heartbeat."""

    id: str
    host: str
    pid: int
    queues: list[str]  # empty for all of them
    started: float
    seen: float
    memory: int = 0  # bytes, with its children
    jobs: list[ShownJob] = []
    done: int = 0
    failed: int = 0
    dead: bool = False  # declared so by another worker
    stock: bool = False  # a plain `rq worker`
    takes_jobs: bool = True  # not while it starts, stops or is stuck
    problem: str = ""  # what an operator has to look into, in whole sentences
    restart_mark: float | None = None  # the `Control.restart` before its start; 0.1.0 gives none

    @property
    def is_of_first_release(self) -> bool:
        return self.restart_mark is None and not self.stock

    def serves(self, queue: str) -> bool:
        return not self.queues or queue.lower() in map(str.lower, self.queues)

    def can_run(self, queue: str) -> bool:
        """Whether a job on this queue can count on the worker."""
        return self.takes_jobs and self.serves(queue)

    def is_told_to_restart(self, control: "Control") -> bool:
        if self.restart_mark is None:
            return control.restart > self.started
        return control.has_restart_since(self.restart_mark)


class Control(Struct, omit_defaults=True):
    """What operators have told all workers."""

    restart: float = 0  # when a restart was last asked for
    paused: set[str] = set()  # in lower case; "*" is every queue

    @classmethod
    def read(cls, raw: bytes | None) -> "Control":
        return msgspec.json.decode(raw, type=cls) if raw else cls()

    def has_restart_since(self, mark: float) -> bool:
        """Any new mark counts, even a lower one, because the store's clock can go back."""
        return self.restart not in (0, mark)

    def pauses(self, queue: str) -> bool:
        return "*" in self.paused or queue.lower() in self.paused


class ControlChange(Struct, tag=True, omit_defaults=True):
    """One command's change to `Control`."""

    pause: set[str] = set()
    resume: set[str] = set()
    restart: float = 0

    def apply_to(self, control: Control) -> None:
        still_paused = set() if "*" in self.resume else control.paused - self.resume
        control.paused = still_paused | self.pause
        control.restart = self.restart or control.restart


class Cancellation(Struct, tag=True):
    """Someone wants these jobs cancelled."""

    ids: list[str]


class Hold(Struct, tag=True):
    """A worker needs SQLite's write lock, and asks all workers to start no job meanwhile."""

    asked_at: float


Request = ControlChange | Cancellation | Hold  # what can wait beside a SQLite database
