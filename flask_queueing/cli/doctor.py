"""Looking for what keeps jobs from running, or puts them at risk."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from ..admin.actions import WAITING
from ..admin.admin import Admin
from ..admin.inventory import connections_in_use
from ..app.connections import Connection
from ..app.runtime import Runtime
from ..dispatch.outbox import oldest_entry_time
from ..errors import SchemaError, StoreUnavailable
from ..support.text import duration, plural


class Finding(NamedTuple):
    """One problem, with its fix. `check` names its kind."""

    check: str
    problem: str
    fix: str


Check = Callable[[], Iterator[Finding]]


def examine(runtime: Runtime) -> list[Finding]:
    """A store that is down is a finding too, and the other checks go on without it."""
    in_use = [runtime.connections.get(name) for name in connections_in_use(runtime)]
    checks: list[Check] = [partial(_schema, connection) for connection in in_use]
    for connection in map(runtime.connections.get, runtime.connections.existing_stores()):
        store_checks = (_queues, _old_workers) if connection in in_use else (_stranded,)
        checks += [partial(check, Admin(runtime, connection)) for check in store_checks]
    checks.append(partial(_outbox, runtime, relayed=any(each.has_outbox for each in in_use)))
    checks += [partial(_risks, connection) for connection in in_use]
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


def _from_error(check: str, error: Exception) -> Finding:
    """A store's errors end with a sentence that gives the fix."""
    problem, _, fix = str(error).rpartition(". ")
    return Finding(check, f"{problem}.", fix)


def _schema(connection: Connection) -> Iterator[Finding]:
    try:
        connection.check_tables(indexes=True)
    except SchemaError as error:
        yield _from_error("schema", error)


def _unserved(admin: Admin) -> dict[str, int]:
    workers = admin.workers()
    return {
        queue: size
        for queue, size in admin.sizes(WAITING).items()
        if not any(worker.serves(queue) for worker in workers)
    }


def _queues(admin: Admin) -> Iterator[Finding]:
    connection = admin.connection.name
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


def _old_workers(admin: Admin) -> Iterator[Finding]:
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


def _stranded(admin: Admin) -> Iterator[Finding]:
    connection = admin.connection.name
    running = 0 if admin.workers() else sum(admin.sizes(["running"]).values())
    if size := sum(_unserved(admin).values()) + running:
        yield Finding(
            "stranded",
            f"QUEUE_CONNECTION is {admin.runtime.settings.connection}, but {connection} "
            f"still holds {plural(size, 'job')} that no worker serves.",
            f"Run `flask queue work {connection}` until "
            f"`flask queue status --connection {connection}` shows none.",
        )


def _outbox(runtime: Runtime, *, relayed: bool) -> Iterator[Finding]:
    tables = runtime.connections.app_tables
    if tables is None or (written := oldest_entry_time(tables)) is None:
        return
    waited = max(time.time() - written, 0)
    if waited > runtime.settings.retry_after or not relayed:
        yield Finding(
            "outbox",
            f"Jobs for Redis have waited in the outbox for {duration(waited)}.",
            "Workers relay them: check that Redis is up, and run `flask queue work redis` "
            "with this database, QUEUE_REDIS_URL set and QUEUE_OUTBOX on.",
        )


def _risks(connection: Connection) -> Iterator[Finding]:
    return (Finding(*risk) for risk in connection.driver.risks())
