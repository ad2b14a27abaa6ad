"""Looking for what keeps jobs from running, or puts them at risk."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from .. import outbox, units
from ..admin import WAITING, Admin
from ..drivers.sql import schema
from ..errors import SchemaError, StoreUnavailable
from ..inventory import connections_in_use
from ..runtime import Runtime
from .printing import plural


class Finding(NamedTuple):
    check: str
    problem: str
    fix: str


Check = Callable[[], Iterator[Finding]]


def examine(runtime: Runtime) -> list[Finding]:
    """A store that is down is a finding too, and the other checks go on without it."""
    in_use = connections_in_use(runtime)
    checks: list[Check] = []
    if any(name == "database" or runtime.database_for(name) for name in in_use):
        checks.append(partial(_schema, runtime))
    for name in _stores(runtime):
        if name in in_use:
            checks += [partial(check, runtime, name) for check in (_queues, _old_workers)]
        else:
            checks.append(partial(_stranded, runtime, name))
    if runtime.db is not None:
        checks.append(partial(_outbox, runtime, relayed="redis" in in_use))
    if "redis" in in_use:
        checks.append(partial(_redis, runtime))

    findings: dict[str, Finding] = {}
    for check in checks:
        try:
            findings.update((finding.problem, finding) for finding in check())
        except SchemaError:
            continue  # `_schema` reports it, if this app needs the tables.
        except StoreUnavailable as error:
            finding = _from_error("store", error)
            findings.setdefault(finding.fix, finding)
    return list(findings.values())


def _stores(runtime: Runtime) -> Iterator[str]:
    """The connections that can hold jobs. Looking must not create the instance's SQLite file."""
    has_file = Path(runtime.app.instance_path, "queue.sqlite3").exists()
    if runtime.db is not None or has_file or "database" in connections_in_use(runtime):
        yield "database"
    if runtime.settings.redis_url:
        yield "redis"


def _from_error(check: str, error: Exception) -> Finding:
    """A store's errors end with a sentence that gives the fix."""
    problem, _, fix = str(error).rpartition(". ")
    return Finding(check, f"{problem}.", fix)


def _schema(runtime: Runtime) -> Iterator[Finding]:
    try:
        schema.check(runtime.sql, indexes=True)
    except SchemaError as error:
        yield _from_error("schema", error)


def _unserved(admin: Admin) -> dict[str, int]:
    workers = admin.workers()
    return {
        queue: size
        for queue, size in admin.sizes(WAITING).items()
        if not any(worker.serves(queue) for worker in workers)
    }


def _queues(runtime: Runtime, connection: str) -> Iterator[Finding]:
    admin = runtime.admin(connection)
    for queue, size in _unserved(admin).items():
        yield Finding(
            "unserved",
            f"The queue {queue} on {connection} holds {plural(size, 'job')}, "
            "and no worker serves it.",
            f"Start `flask queue work {connection} --queue {queue}`, "
            "or add the queue to a worker's --queue.",
        )
    control = admin.control()
    for queue, size in admin.sizes(["queued"]).items():
        if control.pauses(queue):
            name = "" if "*" in control.paused else f" {queue}"
            yield Finding(
                "paused",
                f"The queue {queue} on {connection} is paused, with {plural(size, 'job')} due.",
                f"Run `flask queue resume{name} --connection {connection}`.",
            )
    if admin.driver.poll().suspended:
        yield Finding("paused", "RQ is suspended, so no job starts.", "Run `rq resume`.")


def _old_workers(runtime: Runtime, connection: str) -> Iterator[Finding]:
    admin = runtime.admin(connection)
    restart = admin.control().restart
    for worker in admin.workers():
        if worker.started >= restart:
            continue
        stop = f"`kill {worker.pid}` on {worker.host}"
        if worker.stock:
            fix = f"A stock `rq worker` does not hear `restart`. Stop it with {stop}."
        elif worker.jobs:
            fix = (
                f"It exits after its job, which `flask queue cancel {worker.jobs[0].id}` ends now."
            )
        else:
            fix = f"It should exit within seconds. If it stays, stop it with {stop}."
        problem = f"Worker {worker.id} started before the last restart, and runs the old code."
        yield Finding("old-worker", problem, fix)


def _stranded(runtime: Runtime, connection: str) -> Iterator[Finding]:
    admin = runtime.admin(connection)
    running = 0 if admin.workers() else sum(admin.sizes(["running"]).values())
    if size := sum(_unserved(admin).values()) + running:
        yield Finding(
            "stranded",
            f"QUEUE_CONNECTION is {runtime.settings.connection}, but {connection} still holds "
            f"{plural(size, 'job')} that no worker serves.",
            f"Run `flask queue work {connection}` until "
            f"`flask queue status --connection {connection}` shows none.",
        )


def _outbox(runtime: Runtime, *, relayed: bool) -> Iterator[Finding]:
    for key in runtime.sql.scan(outbox.PREFIX, 1):
        # The key is an id, and an id starts with the microsecond in which it was made.
        waited = time.time() - int(key.removeprefix(outbox.PREFIX)[:13], 16) / 1e6
        if waited > runtime.settings.retry_after or not relayed:
            yield Finding(
                "outbox",
                f"Jobs for Redis have waited in the outbox for {units.spell(max(waited, 0))}.",
                "Workers relay them: check that Redis is up, and run `flask queue work redis` "
                "with this database, QUEUE_REDIS_URL set and QUEUE_OUTBOX on.",
            )


def _redis(runtime: Runtime) -> Iterator[Finding]:
    from ..drivers.rq import RqDriver

    driver = runtime.real_driver("redis")
    assert isinstance(driver, RqDriver)
    with driver.link.client() as redis:
        info = redis.info()  # Hosted servers often forbid CONFIG.
    if (policy := info.get("maxmemory_policy", "noeviction")) != "noeviction":
        yield Finding(
            "eviction",
            f"Redis evicts keys when it is full ({policy}), which can drop jobs or their locks.",
            "Set `maxmemory-policy noeviction`, or give the queue a Redis of its own.",
        )
    if info.get("aof_enabled") == 0:
        yield Finding(
            "persistence",
            "Redis does not persist its writes: a crash loses every job since its last snapshot.",
            "Set `appendonly yes`, with its folder on a disk that lasts.",
        )
