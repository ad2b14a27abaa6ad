"""What an attempt tells its worker while it runs."""

from msgspec import Struct


class Progress(Struct, tag=True, array_like=True):
    """The job has called `progress()`."""

    done: float
    total: float
    message: str


class InCircuit(Struct, tag=True, array_like=True):
    """The job has passed a circuit breaker, which has to hear of it if the job is killed."""

    key: str
    cooldown: float


class AtStep(Struct, tag=True, array_like=True):
    """The job is inside this durable step. With no name, it is between two."""

    name: str


class AtCheckpoint(Struct, tag=True, array_like=True):
    """The job has committed a checkpoint, which starts its timeout afresh."""

    at: float  # by `time.monotonic`


class LastSeen(Struct, tag=True, array_like=True):
    """Where the job was at its timeout, in case it has to be killed."""

    stack: str


class InLine(Struct, tag=True, array_like=True):
    """The job has begun, or ceased, to wait for what other jobs on its event loop hold."""

    is_waiting: bool


class Reserving(Struct, tag=True, array_like=True):
    """Locks are being taken for jobs of the claim that have not started, and may never start."""

    locks: dict[str, list[str]]  # their keys, by job


Notice = Progress | InCircuit | AtStep | AtCheckpoint | LastSeen | InLine | Reserving
