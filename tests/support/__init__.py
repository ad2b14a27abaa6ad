"""Real servers and processes for the tests and the benchmarks. Nothing here needs pytest."""

from .cli import QueueCli
from .processes import Process, is_alive
from .servers import MariaDB, PgBouncer, PostgreSQL, Redis, Server, free_port
from .stores import SERVERS, STORES, Store, fresh_store
from .waiting import wait_for

__all__ = [
    "SERVERS",
    "STORES",
    "MariaDB",
    "PgBouncer",
    "PostgreSQL",
    "Process",
    "QueueCli",
    "Redis",
    "Server",
    "Store",
    "free_port",
    "fresh_store",
    "is_alive",
    "wait_for",
]
