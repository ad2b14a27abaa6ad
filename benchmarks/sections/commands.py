"""Each `flask queue` command from start to exit, on a small store and on ten times as much."""

import time

from benchmarks.report import print_table
from benchmarks.rig import new_rig

# In an order that leaves each its work. The first shows what starting Python and the app costs.
# `make` is left out: it writes into the source tree and never looks at the store.
COMMANDS = [
    "--help",
    "migrate",
    "status",
    "failed",
    "failed --json",
    "failed {failed}",
    "health",
    "doctor",
    "events",
    "schedule",
    "unit systemd",
    "pause",
    "resume",
    "restart",
    "work --once",
    "cancel {queued} --yes",
    "retry {failed}",
    "forget {failed} --yes",
    "retry all",
    "clear --yes",
    "prune-failed --hours 0 --yes",
    "flush --yes",
]
# With jobs waiting and no worker, these two rightly report a problem.
MAY_COMPLAIN = {"health", "doctor"}
NEED_NEW_FAILURES = {"prune-failed --hours 0 --yes", "flush --yes"}


def time_commands(store, chosen, count):
    seconds = {}
    with new_rig(store) as rig:
        rig.call("store_failed", count)
        rig.call("dispatch_many", range(count))
        for command in chosen:
            if command in NEED_NEW_FAILURES:
                rig.call("store_failed", count)
            ids = {state: rig.call("first_id", state) for state in ("failed", "queued")}
            start = time.perf_counter()
            rig.cli.run(*command.format(**ids).split(), check=command not in MAY_COMPLAIN)
            seconds[command] = time.perf_counter() - start
    return seconds


def commands(run):
    chosen, count = [*filter(run.wants, COMMANDS)], run.size(1000)
    if not chosen:
        return
    cases = [(store, size) for store in run.stores for size in (count, 10 * count)]
    columns = [run.median(time_commands, store, chosen, size) for store, size in cases]
    print_table(
        "Seconds a command, with as many jobs waiting as have failed",
        ["Command", *(f"{store}, {size:,}" for store, size in cases)],
        [[f"`{command}`", *(column[command] for column in columns)] for command in chosen],
    )
