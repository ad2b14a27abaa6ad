"""What workers say about themselves, and what operators tell them. Both are records."""

import time
from collections.abc import Callable

import msgspec
from msgspec import Struct

from .drivers.base import CONTROL, Driver, Transaction

LOADED_AT = time.monotonic()  # A restart asked for after this moment is meant for this process.

WORKER = "worker:"
CANCEL = "cancel:"  # asks whichever worker runs the job to stop it


class Running(Struct):
    id: str
    name: str
    queue: str
    started: float
    progress: tuple[float, float] | None = None


class WorkerInfo(Struct, omit_defaults=True):
    id: str
    host: str
    pid: int
    queues: list[str]  # empty for all of them
    started: float
    seen: float
    memory: int = 0  # bytes, with its children
    jobs: list[Running] = []
    done: int = 0
    failed: int = 0
    dead: bool = False  # declared so by another worker
    stock: bool = False  # a plain `rq worker`

    def serves(self, queue: str) -> bool:
        return not self.queues or queue.lower() in map(str.lower, self.queues)


class Control(Struct, omit_defaults=True):
    restart: float = 0  # workers that started before this moment are to exit
    paused: set[str] = set()  # in lower case; "*" is every queue

    @classmethod
    def read(cls, raw: bytes | None) -> "Control":
        return msgspec.json.decode(raw, type=cls) if raw else cls()

    def pauses(self, queue: str) -> bool:
        return "*" in self.paused or queue.lower() in self.paused


def change_control(driver: Driver, change: Callable[[Control, float], None]) -> None:
    def work(tx: Transaction) -> None:
        control = tx.get(CONTROL, Control) or Control()
        change(control, tx.now)
        tx.put(CONTROL, control)

    driver.transact(work)


# A claim's token is "<worker>.<lane>.<number>".


def worker_of(token: str) -> str:
    return token.partition(".")[0]


def lane_of(token: str) -> str:
    return token.rpartition(".")[0]
