"""The `redis` connection. Jobs are RQ jobs, in RQ's queues and registries."""

from .driver import RqDriver

__all__ = ["RqDriver"]
