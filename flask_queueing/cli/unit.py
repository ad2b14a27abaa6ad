"""`flask queue unit`: a process manager's configuration for this app's workers."""

import getpass
import math
import os
import re
import shlex
import sys
from pathlib import Path

import click
from flask.cli import ScriptInfo

from ..admin.inventory import job_specs
from ..app.runtime import current_runtime
from ..errors import QueueError
from ..support.naming import package_of
from ..worker.launch import as_typed
from .base import commands
from .work import work

_MARGIN = 30  # seconds in which to store the last outcome, call failed() and exit

_SYSTEMD = """\
# Save as /etc/systemd/system/{name}@.service, then:
#   systemctl daemon-reload && systemctl enable --now {name}@1 {name}@2
[Unit]
Description={name} %i
Wants=network-online.target
After=network-online.target
# Keep trying while the store is down.
StartLimitIntervalSec=0

[Service]
User={user}
WorkingDirectory={folder}
# Settings and secrets go here.{settings}
EnvironmentFile=-/etc/{name}.env
Environment=PYTHONUNBUFFERED=1{link}
ExecStart={command}
# A worker exits with 0 after `flask queue restart`, --max-time and --max-jobs.
Restart=always
RestartSec=1
# SIGTERM goes to the worker alone, which lets its job finish.
KillMode=mixed
# {reason}
TimeoutStopSec={stop}
# When a job runs out of memory, the worker replaces that child and goes on.
OOMPolicy=continue

[Install]
WantedBy=multi-user.target
"""

_SUPERVISOR = """\
; Save as /etc/supervisor/conf.d/{name}.conf, then: supervisorctl update
[program:{name}]
command={command}
directory={folder}
user={user}
; Settings and secrets go here.{settings}
environment=PYTHONUNBUFFERED="1"{link}
numprocs=1
process_name=%(program_name)s-%(process_num)d
; A worker exits with 0 after `flask queue restart`, --max-time and --max-jobs.
autorestart=true
; Keep trying while the store is down.
startsecs=0
; SIGTERM goes to the worker alone, which lets its job finish.
stopsignal=TERM
stopasgroup=false
killasgroup=true
; {reason}
stopwaitsecs={stop}
redirect_stderr=true
"""


def _systemd_word(word: str) -> str:
    word = word.replace("$", "$$")
    if re.fullmatch(r"[\w@%+=:,./$-]+", word):
        return word
    return '"' + word.replace("\\", "\\\\").replace('"', '\\"') + '"'


@commands.command(context_settings={"ignore_unknown_options": True})
@click.argument("manager", type=click.Choice(["systemd", "supervisor"], case_sensitive=False))
@click.argument("arguments", metavar="[ARGUMENTS OF work]...", nargs=-1, type=click.UNPROCESSED)
@click.option("--name", help="The service's name. [<app>-worker]")
@click.option("--user", help="The user to run as. [you]")
@click.pass_context
def unit(
    ctx: click.Context, manager: str, arguments: tuple[str, ...], name: str | None, user: str | None
) -> None:
    """Print a worker's systemd unit or supervisor program."""
    runtime = current_runtime()
    flags = work.make_context("work", list(arguments), ctx.parent).params
    timeouts = {spec.label: spec.options.timeout or 0 for spec in job_specs(runtime)}
    timeouts["the worker's --timeout"] = flags["timeout"]
    longest = max(timeouts, key=lambda label: timeouts[label])
    command = [sys.executable, "-m", "flask", *_flask_options(ctx), "queue", "work", *arguments]
    names = sorted(n for n in os.environ if re.fullmatch(r"(FLASK_(?!APP$|RUN_)|QUEUE_)\w+", n))
    folder = as_typed(Path.cwd())
    values = {
        "name": _plain(name or f"{package_of(runtime.app.import_name)}-worker".replace("_", "-")),
        "user": _plain(user or getpass.getuser()),
        "folder": str(folder),
        "command": " ".join(map(_systemd_word if manager == "systemd" else shlex.quote, command)),
    }
    for value in values.values():
        if not value.isprintable() or (manager == "supervisor" and re.search(r"\s[;#]", value)):
            raise QueueError(f"{manager} has no way to quote {value!r}. Rename it.")
    click.echo(
        (_SYSTEMD if manager == "systemd" else _SUPERVISOR).format(
            **{key: value.replace("%", "%%") for key, value in values.items()},
            link=_link_variable(manager, folder),
            settings=f" This shell has set {', '.join(names)}." if names else "",
            reason=f"Above the longest timeout, which is {timeouts[longest]:g} s ({longest}).",
            stop=math.ceil(timeouts[longest]) + _MARGIN,
        ),
        nl=False,
    )


def _flask_options(ctx: click.Context) -> list[str]:
    """How this command found the app. The option also stands for FLASK_APP."""
    path = ctx.ensure_object(ScriptInfo).app_import_path
    return ["--app", path] if path else []


def _link_variable(manager: str, folder: Path) -> str:
    """With PWD, a worker starts its new children through the link, and so on the new release."""
    if folder == Path.cwd() or not re.fullmatch(r"[\w@+/. -]+", str(folder)):
        return ""
    return f' "PWD={folder}"' if manager == "systemd" else f',PWD="{folder}"'


def _plain(name: str) -> str:
    if not re.fullmatch(r"\w[\w.-]*", name := name.strip(), re.ASCII):
        raise QueueError(f"{name!r} cannot go in a unit. Give a plain --name and --user.")
    return name
