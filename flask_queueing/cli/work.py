"""`flask queue work`."""

import logging
import math
import os
import sys
from typing import Any

import click
from flask.cli import ScriptInfo, with_appcontext

from ..app.connections import Connection
from ..app.runtime import Runtime, current_runtime
from ..attempts.setup import Setup
from ..drivers.sql import schema
from ..errors import ConfigurationError
from ..jobs.options import Defaults, backoff_steps
from ..support import units
from ..worker.flags import Flags, Processes
from ..worker.inheritance import Inheritance, take_inheritance
from ..worker.launch import Launch, fill_closed_streams
from ..worker.output import Output
from . import reload
from .base import CONNECTION, Parsed, commands, queue_option

_COUNT = Parsed("n", units.count)
_SECONDS = Parsed("seconds", units.positive_seconds)


@commands.command(with_appcontext=False)
@click.argument("connection", required=False, type=CONNECTION)
@queue_option("Queues in strict order of priority, as in emails,default. Without it: all, in turn.")
@click.option("--tries", type=_COUNT, default=3, help="Tries for jobs that set none. [3]")
@click.option(
    "--backoff", type=Parsed("seconds", backoff_steps), help="Waits between tries, as in 10,60."
)
@click.option("--timeout", type=_SECONDS, default=60, help="Timeout for jobs that set none. [60]")
@click.option(
    "--sleep",
    type=Parsed("seconds", units.seconds),
    default=1,
    help="Longest pause between looks at an empty queue. [1]",
)
@click.option("--max-time", type=_SECONDS, help="Exit after so long.")
@click.option("--max-jobs", type=_COUNT, help="Exit after so many jobs.")
@click.option(
    "--memory",
    type=Parsed("mb", units.count),
    help="Replace a child that has grown past this, between jobs.",
)
@click.option("--once", is_flag=True, help="Run one job, if one is due, and exit.")
@click.option("--stop-when-empty", is_flag=True, help="Exit when no job is due.")
@click.option(
    "--processes",
    type=Parsed("n", Processes.parse),
    default="1",
    help="Child processes. A range such as 1:8 grows and shrinks with the backlog. [1]",
)
@click.option(
    "--threads",
    type=_COUNT,
    default=1,
    help="Threads in each child, for jobs that wait on I/O. [1]",
)
@click.option(
    "--tasks",
    type=_COUNT,
    help="Run up to so many async jobs at once, in one more child for each of --processes.",
)
@click.option("--reload", "reloads", is_flag=True, help="Start again when code changes.")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON object for each line.")
@click.option("--quiet", is_flag=True, help="Print only warnings and errors.")
@click.pass_context
def work(ctx: click.Context, /, reloads: bool, **given: Any) -> None:
    """Run jobs. SIGTERM or Ctrl-C finishes the current one; a second signal hands it back."""
    if inheritance := take_inheritance():
        return with_appcontext(_work_as_child)(inheritance, given)
    launch = Launch()
    output = Output(launch.stdout, as_json=given["as_json"], quiet=given["quiet"])
    if _is_own_process():
        launch.escape_gevent()  # A script may have loaded the app already.
    if reloads:
        if not os.environ.pop(reload.ENVIRONMENT, None):
            _require_own_process()
            app_path = ctx.ensure_object(ScriptInfo).app_import_path
            return reload.Reloader(app_path, launch, output).run()
        reload.stop_when_asked()
    return with_appcontext(_supervise)(launch, output, given)


def _set_up(given: dict[str, Any]) -> Setup:
    runtime = current_runtime()
    defaults = Defaults(given["tries"], given["timeout"], given["backoff"])
    if not given["quiet"]:
        # Each failure has its line already. This keeps logging's last resort from repeating it.
        logging.getLogger("flask_queueing.jobs").addHandler(logging.NullHandler())
    return Setup(runtime, runtime.connections.get(given["connection"]), defaults)


def _work_as_child(inheritance: Inheritance, given: dict[str, Any]) -> None:
    from ..worker import first_release, serving

    setup = _set_up(given)
    if inheritance.is_from_first_release:
        first_release.ask_supervisor_to_leave(setup.connection.driver, inheritance.channels)
    else:
        serving.serve(setup, inheritance.channels)


def _supervise(launch: Launch, output: Output, given: dict[str, Any]) -> None:
    from ..worker.supervisor import Supervisor

    fill_closed_streams()
    setup = _set_up(given)
    _check(setup.runtime, setup.connection)
    launch.escape_gevent()
    flags = Flags(
        queues=given["queues"],
        sleep=max(given["sleep"], 0.01),
        max_time=given["max_time"] or math.inf,
        max_jobs=1 if given["once"] else given["max_jobs"] or math.inf,
        memory=given["memory"] and given["memory"] * 2**20,
        stop_when_empty=given["stop_when_empty"] or given["once"],
        processes=given["processes"],
        threads=given["threads"],
        tasks=given["tasks"] or 0,
    )
    Supervisor(setup, flags, launch, output).run()


def _check(runtime: Runtime, connection: Connection) -> None:
    runtime.subscriptions.all()
    if connection.runs_inline:
        raise ConfigurationError(
            "The sync connection runs jobs as they are dispatched, and has no worker. "
            "Set QUEUE_CONNECTION to database or redis."
        )
    if (tables := runtime.connections.app_tables) and tables.link.in_memory:
        raise ConfigurationError("A worker cannot share an in-memory SQLite database. Use a file.")
    connection.check_tables()
    if tables and tables is not connection.tables:
        schema.check(tables)  # They hold the jobs' commit logs.
    _require_own_process()


def _is_own_process() -> bool:
    return "work" in sys.orig_argv


def _require_own_process() -> None:
    if not _is_own_process():
        raise ConfigurationError(
            "A worker starts its children by its own command line, so run it as a process. "
            "In a test, use queue.fake() and drain()."
        )
