"""What an attempt tells its worker while it runs."""

from msgspec import Struct


class Progress(Struct, tag=True, array_like=True):
    """The job has called `progress()`."""

    done: float
    total: float


class InCircuit(Struct, tag=True, array_like=True):
    """The job has passed a circuit breaker, which has to hear of it if the job is killed."""

    key: str
    cooldown: float


Notice = Progress | InCircuit
