"""Time this queue beside the others, and print Markdown tables."""

import argparse
import os
import platform
import signal
import sys
import time
import traceback
from importlib.metadata import distributions

from tests.support import STORES

from .report import Run
from .sections import (
    commands,
    comparison,
    dashboard,
    extras,
    fairness,
    features,
    footprint,
    orders,
    real_work,
    steps,
)

GROUPS = {
    "peers": [
        comparison.throughput,
        comparison.many,
        comparison.pickup,
        orders.invoices,
        orders.transaction,
        footprint.idle,
    ],
    "work": [real_work.real_work],
    "backlog": [footprint.waiting, footprint.delayed, footprint.failed],
    "dashboard": [dashboard.pages, dashboard.metrics],
    "steps": [steps.checkpoints, steps.loop, steps.sleepers],
    "extras": [extras.pydantic, extras.mail, extras.schedules],
    "wide": [features.features, commands.commands, fairness.fairness, fairness.tenants],
}
SECTIONS = {section.__name__: section for group in GROUPS.values() for section in group}
CHOICES = {"all": [*SECTIONS.values()], **GROUPS, **{name: [s] for name, s in SECTIONS.items()}}
PEERS = [*comparison.PEERS, *real_work.FURTHER_PEERS]
NAMED_VERSIONS = {*PEERS, "flask-queueing", "sqlalchemy"}


def one_of(choices):
    def parse(text):
        if (name := text.strip().lower()) not in choices:
            raise argparse.ArgumentTypeError(f"{text!r} is not one of {', '.join(choices)}")
        return name

    return parse


def some_of(choices):
    return lambda text: [*map(one_of(choices), text.replace(",", " ").split())]


def positive(kind):
    def number(text):
        if not kind(text) > 0:
            raise argparse.ArgumentTypeError("it must be above 0")
        return kind(text)

    return number


def parse_options():
    parser = argparse.ArgumentParser("scripts/bench", description=__doc__)
    groups = "; ".join(
        f"{name} ({', '.join(section.__name__ for section in group)})"
        for name, group in GROUPS.items()
    )
    add = parser.add_argument
    add("sections", nargs="*", type=one_of(CHOICES), help=f"all; {groups}. Default: peers")
    add("--stores", type=some_of(STORES), default="sqlite,postgresql,redis", help="or mariadb")
    add(
        "--peers",
        type=some_of([*PEERS, "none"]),
        default=",".join(PEERS),
        help="none, or some of %(default)s",
    )
    add("--scale", type=positive(float), default=1, help="multiply the numbers of jobs")
    add("--backlog", type=positive(int), default=100_000, help="jobs in the backlog sections")
    add("--repeat", type=positive(int), default=1, help="report the median of this many runs")
    add("--only", default="", help="the rows of work, features and commands that hold this text")
    options = parser.parse_args()
    options.peers = [name for name in options.peers if name != "none"]
    return options


def print_setting():
    versions = {
        f"{d.name} {d.version}" for d in distributions() if d.name.lower() in NAMED_VERSIONS
    }
    print(f"`{' '.join(['scripts/bench', *sys.argv[1:]])}` on {platform.system()}", end=" ")
    print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}.")
    print(", ".join(sorted(versions, key=str.lower)) + ".", flush=True)


def main():
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Stops the servers, as Ctrl-C does.
    options = parse_options()
    run, broken = Run(options), []
    print_setting()
    for section in dict.fromkeys(
        s for name in options.sections or ["peers"] for s in CHOICES[name]
    ):
        start = time.monotonic()
        try:
            section(run)
        except Exception:  # The other sections' minutes are not thrown away.
            traceback.print_exc()
            broken.append(section.__name__)
        print(f"({section.__name__}: {time.monotonic() - start:.0f} s)", file=sys.stderr)
    run.print_results()
    if broken:
        sys.exit(f"These sections broke: {', '.join(broken)}")


if __name__ == "__main__":
    main()
