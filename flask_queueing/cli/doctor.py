"""Looking for what keeps jobs from running, or puts them at risk."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from ..admin.actions import WAITING
from ..admin.admin import Admin
from ..admin.inventory import connections_in_use
from ..app.connections import Connection
from ..app.runtime import Runtime
from ..dispatch.damaged import damaged_entries
from ..dispatch.outbox_checks import outbox_problems
from ..drivers.base import Driver
from ..errors import QueueError, SchemaError
from ..format.stored import StoredJob
from ..format.tokens import worker_of
from ..jobs.spec import specs
from ..support.chunks import chunks
from ..support.text import duration, plural

_SAMPLE = 500  # jobs that are looked at in each waiting state
_SLOT_SLACK = 120  # seconds; a worker looks at each schedule at least once a minute


class Finding(NamedTuple):
    """One problem, with its fix. `check` names its kind."""

    check: str
    problem: str
    fix: str


Check = Callable[[], Iterator[Finding]]


def examine(runtime: Runtime) -> list[Finding]:
    """A store that is down, or that refuses a check, is a finding too. The other checks go on."""
    in_use = [runtime.connections.get(name) for name in connections_in_use(runtime)]
    checks: list[Check] = [partial(_schema, connection) for connection in in_use]
    for connection in map(runtime.connections.get, runtime.connections.existing_stores()):
        store_checks = _STORE_CHECKS if connection in in_use else (_stranded,)
        checks += [partial(check, Admin(runtime, connection)) for check in store_checks]
    checks.append(partial(_outbox, runtime, in_use))
    checks.append(partial(_damaged_outbox, runtime))
    drivers = [connection.driver for connection in in_use]
    if not all(connection.runs_inline for connection in in_use):
        drivers += runtime.connections.all_tables()  # Every connection keeps commit logs there.
    checks += [partial(_risks, driver) for driver in dict.fromkeys(drivers)]
    findings: dict[str, Finding] = {}
    for check in checks:
        try:
            findings.update((finding.problem, finding) for finding in check())
        except SchemaError:
            continue  # `_schema` reports it, if this app needs the tables.
        except QueueError as error:
            finding = _from_error("store", error)
            findings.setdefault(finding.fix, finding)
    return list(findings.values())


def _from_error(check: str, error: Exception) -> Finding:
    """A store's errors end with a sentence that gives the fix."""
    problem, _, fix = str(error).rpartition(". ")
    if not problem:
        return Finding(check, fix, "Mend that, and run `flask queue doctor` again.")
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
        if not any(worker.can_run(queue) for worker in workers)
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
    control = admin.control()
    for worker in admin.workers():
        if not worker.is_told_to_restart(control):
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


def _troubled_workers(admin: Admin) -> Iterator[Finding]:
    for worker in admin.workers():
        if worker.problem:
            state = "is in trouble" if worker.takes_jobs else "takes no jobs"
            yield Finding(
                "worker",
                f"Worker {worker.id} on {worker.host} {state}. {worker.problem}",
                f"Its output has the cause. Mend that, and if the worker does not recover, "
                f"stop it with `kill {worker.pid}` on {worker.host}.",
            )


def _abandoned_jobs(admin: Admin) -> Iterator[Finding]:
    """Any live worker of ours rescues such jobs, whichever queues it serves."""
    claimed, workers = admin.driver.claimed(), admin.workers()
    if any(not worker.stock for worker in workers):
        return
    if workers:
        alive = {worker.id for worker in workers}
        size = sum(worker_of(token) not in alive for token in claimed.values())
    else:
        size = sum(admin.sizes(["running"]).values())
    if size:
        connection = admin.connection.name
        yield Finding(
            "abandoned",
            f"Workers that have gone silent hold {plural(size, 'job')} on {connection}, "
            "and no worker is there to take over.",
            f"Start `flask queue work {connection}`.",
        )


def _unknown_classes(admin: Admin) -> Iterator[Finding]:
    refused, missing = Counter[str](), Counter[str]()
    for job in _next_jobs(admin.driver):
        payload = job.read_payload()
        if job.read_status().unknown_since:
            refused[payload.job] += 1
        elif not payload.foreign and payload.job not in specs:
            missing[payload.job] += 1
    for name, size in refused.items():
        yield Finding(
            "unknown-job",
            f"Workers have put off at least {plural(size, 'job')} of {name}, "
            "because their code cannot run it.",
            "Deploy the code that dispatched it, and run `flask queue restart`.",
        )
    for name in sorted(missing.keys() - refused.keys()):
        yield Finding(
            "unknown-job",
            f"This code has no class for at least {plural(missing[name], 'waiting job')} "
            f"of {name}.",
            "Have the app import the class. If it was renamed, set `job_name` to the old name.",
        )


def _next_jobs(driver: Driver) -> Iterator[StoredJob]:
    for state in WAITING:
        ids, _ = driver.browse(state, 0, _SAMPLE)
        for some in chunks(ids, 50):  # Their payloads may be large.
            yield from driver.jobs(some).values()


def _schedules(admin: Admin) -> Iterator[Finding]:
    driver, connection = admin.driver, admin.connection.name
    for schedule in admin.runtime.schedules_on(connection):
        now, name = driver.now(), f"{schedule.name} ({schedule.rule})"
        stored = driver.get(schedule.key, float) or now
        if (late := now - schedule.next_run(driver)) > _SLOT_SLACK:
            yield Finding(
                "schedule",
                f"The schedule of {name} is {duration(late)} overdue.",
                f"Workers fire it. Start `flask queue work {connection}` with this code, "
                "or look for an error in the output of those that run.",
            )
        elif stored > schedule.after(now + _SLOT_SLACK):
            yield Finding(
                "schedule",
                f"The schedule of {name} has its next slot in {duration(stored - now)}, "
                "which is later than its rule allows.",
                "The store's clock has gone back. Check that it is right, and that a worker runs.",
            )


_STORE_CHECKS = (
    _abandoned_jobs,  # It goes first, because on Redis its look can put a job back in its queue.
    _queues,
    _troubled_workers,
    _old_workers,
    _unknown_classes,
    _schedules,
)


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


def _outbox(runtime: Runtime, in_use: list[Connection]) -> Iterator[Finding]:
    return (Finding(*risk) for risk in outbox_problems(runtime, [each.name for each in in_use]))


def _damaged_outbox(runtime: Runtime) -> Iterator[Finding]:
    for tables in runtime.connections.all_tables():
        yield from (Finding(*risk) for risk in damaged_entries(tables))


def _risks(driver: Driver) -> Iterator[Finding]:
    return (Finding(*risk) for risk in driver.risks())
