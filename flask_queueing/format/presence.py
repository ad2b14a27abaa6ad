"""What workers say about themselves, and what operators tell them. Both are records."""

import msgspec
from msgspec import Struct

CONTROL = "control"  # A worker reads this record before every claim.
WORKER = "worker:"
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
