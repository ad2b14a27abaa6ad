"""Commands whose exit code says whether all is well."""

import socket

import click

from ..admin.admin import Admin
from ..app.runtime import current_runtime
from ..errors import QueueError
from ..support.text import plural
from .base import commands, connection_option, json_option, queue_option
from .doctor import examine
from .printing import print_json, say


@commands.command()
@connection_option
@queue_option("Each of these queues needs a worker.")
@click.option("--local", is_flag=True, help="Count only this host's workers, as in a container.")
@click.option("--store-only", is_flag=True, help="Need no worker, as in a web container.")
@json_option
def health(
    connection: str | None, queues: list[str], local: bool, store_only: bool, as_json: bool
) -> None:
    """Probe the store and the workers. The exit code is 1 unless jobs can run."""
    try:
        message = _probe(connection, queues, local=local, store_only=store_only)
    except QueueError as error:
        if as_json:
            print_json({"healthy": False, "message": str(error)})
        raise
    return print_json({"healthy": True, "message": message}) if as_json else say(message)


def _probe(connection: str | None, queues: list[str], *, local: bool, store_only: bool) -> str:
    admin, host = Admin(current_runtime(), connection), socket.gethostname()
    connection = admin.connection.name
    if admin.connection.runs_inline:
        return f"Healthy: the {connection} connection needs no store and no worker."
    admin.connection.check_tables()
    present = [worker for worker in admin.workers() if not local or worker.host == host]
    workers = [worker for worker in present if worker.takes_jobs]
    unserved = [queue for queue in queues if not any(w.serves(queue) for w in workers)]
    if not store_only and (unserved or not workers):
        names = ",".join(unserved)
        advice = f"Start `flask queue work {connection}{f' --queue {names}' if names else ''}`."
        for worker in present:
            if not worker.takes_jobs and (not unserved or any(map(worker.serves, unserved))):
                reason = worker.problem or "It is starting or stopping."
                advice = f"Worker {worker.id} takes no jobs. {reason}"
        where = f" on {host}" if local else ""
        raise QueueError(f"No worker{where} is serving {names or connection}. {advice}")
    return f"Healthy: {admin.driver.address} answers, with {plural(len(workers), 'live worker')}."


@commands.command()
@json_option
def doctor(as_json: bool) -> None:
    """Find what holds jobs up or puts them at risk. The exit code is 1 if anything does."""
    findings = examine(current_runtime())
    if as_json:
        print_json([finding._asdict() for finding in findings])
    else:
        for finding in findings:
            say(finding.problem, "yellow")
            say(f"  Fix: {finding.fix}")
        say(f"Found {plural(len(findings), 'problem')}." if findings else "Found no problems.")
    click.get_current_context().exit(1 if findings else 0)
