"""Run jobs while workers, dispatchers and the store are killed and frozen; then check the ledger.

The seed fixes the jobs and the order of the faults. The instant at which each lands is up to the
machine.
"""

import argparse
import random
import signal
import sqlite3
import sys
import tempfile
import time
from array import array
from collections import Counter
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path

import psutil
import sqlalchemy as sa

from flask_queueing.app.runtime import current_runtime
from tests.support import SERVERS, STORES, QueueCli, fresh_store

from . import chaos_app
from .chaos_app import CALM, READY, accounts, charges, cut_off_file, db, orders, tallies

FAULTS = [
    (verb, victim)
    for verb in ("kill", "freeze")
    for victim in ("child", "supervisor", "dispatcher", "store")
] + [("cut off", "supervisor")]
LOCKS = ("unique:", "overlap:", "chain:", "step:", "spent:")
PATIENCE = 120  # seconds without a run, after which the jobs that are left count as lost


@dataclass(frozen=True)
class Plan:
    jobs: int = 100_000
    seed: int = 1
    rounds: int = 12  # each has every kind of fault once
    lease: float = 3  # QUEUE_RETRY_AFTER. A freeze lasts up to twice as long.
    workers: int = 2
    dispatchers: int = 2


@dataclass(frozen=True)
class Ledger:
    committed: int
    faults: int
    seconds: int
    redelivered: int
    violations: dict[str, int]


class Chaos:
    def __init__(self, plan, store, cli, runs):
        self.plan, self.store, self.cli, self.runs = plan, store, cli, runs
        self.faults = 0
        self.quitters = 0
        self._lives = count(1)
        self._repairs = {}  # what is out of order, with when and how it comes back
        self._killed = set()
        self._workers = [self._new_worker() for _ in range(plan.workers)]
        self._dispatchers = [self._new_dispatcher() for _ in range(plan.dispatchers)]

    def rage(self):
        """Faults are spaced by jobs run, not by time, so a slow machine meets just as many."""
        dice, plan, mark = random.Random(self.plan.seed), self.plan, 1
        faults = [fault for _ in range(plan.rounds) for fault in dice.sample(FAULTS, len(FAULTS))]
        for verb, victim in faults:
            # A third come right on top of the fault before.
            mark += dice.choice([0, 1, 2]) * plan.jobs // (len(faults) + 1)
            choice, length = dice.random(), dice.uniform(0.2, 2 * plan.lease)
            self._wait_until(partial(self._has_run, mark))
            targets = self._wait_until(partial(self._targets, victim))
            self._strike(verb, targets[int(choice * len(targets))], length)
        self._wait_until(lambda: not self._repairs)

    def drain(self):
        self.runs.with_name(CALM).touch()
        with suppress(TimeoutError):  # The audit says what is stuck.
            self._wait_until(lambda: all(each.returncode == 0 for each in self._dispatchers))
            self._wait_until(lambda: not any(leftovers().values()) and not self.orphans())

    def orphans(self):
        return sum(len(process.descendants()) for process in self._killed)

    def _wait_until(self, condition):
        """Meanwhile, be the process manager."""
        seen, deadline = None, 0
        while not (result := condition()):
            if seen != (size := self.runs.stat().st_size):
                seen, deadline = size, time.monotonic() + PATIENCE
            elif time.monotonic() > deadline:
                raise TimeoutError(f"No job has run for {PATIENCE} s.")
            self._repair()
            time.sleep(0.05)
        return result

    def _has_run(self, jobs):
        return self.runs.stat().st_size // 8 >= jobs

    def _targets(self, victim):
        workers = [w for w in self._workers if w.awake and READY in w.stdout]
        candidates = {
            "child": [child for worker in workers for child in worker.descendants()],
            "supervisor": workers,
            "dispatcher": self._dispatchers,
            "store": [self.store],
        }
        return [target for target in candidates[victim] if target not in self._repairs]

    def _strike(self, verb, target, length):
        undo = ExitStack()
        if target is self.store and target.server is None:
            # SQLite has no server. What stops everyone there is a write lock.
            path = sa.make_url(target.database_url).database
            connection = undo.enter_context(closing(sqlite3.connect(path, timeout=0.5)))
            with suppress(sqlite3.OperationalError):  # A frozen process is holding it already.
                connection.execute("BEGIN IMMEDIATE")
        elif isinstance(target, psutil.Process):
            undo.enter_context(suppress(psutil.NoSuchProcess))
            with suppress(psutil.NoSuchProcess):
                target.kill() if verb == "kill" else target.suspend()
            undo.callback(target.resume)
        elif verb == "cut off":
            self._cut_off(target, undo)
            length = 3 * self.plan.lease  # The others have time to take its job over.
        elif verb == "freeze":
            frozen = target.server if target is self.store else target
            frozen.freeze()
            undo.callback(frozen.thaw)
        elif target is self.store:
            target.server.kill()
            undo.callback(target.server.start)
        else:
            self._killed.add(target)
            target.stop(signal.SIGKILL)  # A supervisor's children have to go by themselves.
        self.faults += 1
        self._repairs[target] = time.monotonic() + length, undo

    def _cut_off(self, worker, undo):
        """Silence a supervisor alone, while a job of its child runs on and then tries to commit."""
        (sign := cut_off_file(self.runs, worker.pid)).touch()
        give_up_at = time.monotonic() + self.plan.lease
        self._wait_until(lambda: sign.read_text() or time.monotonic() > give_up_at)
        worker.send_signal(signal.SIGSTOP)
        undo.callback(worker.send_signal, signal.SIGCONT)
        undo.callback(time.sleep, 0.3)  # The job commits before its supervisor could stop it.
        undo.callback(sign.unlink)

    def _repair(self):
        for target, (due, undo) in list(self._repairs.items()):
            if due < time.monotonic():
                undo.close()
                del self._repairs[target]
        if self.store in self._repairs:
            return  # A worker refuses to start without its store.
        for place, worker in enumerate(self._workers):
            if not worker.running:
                if READY in worker.stdout and worker not in self._killed:
                    self.quitters += 1
                    print(worker, file=sys.stderr)
                self._workers[place] = self._new_worker()
        for place, dispatcher in enumerate(self._dispatchers):
            if dispatcher.returncode:
                self._dispatchers[place] = self._new_dispatcher()

    def _new_worker(self):
        return self.cli.work("--quiet")

    def _new_dispatcher(self):
        plan = self.plan
        return self.cli.spawn("flask", "order", next(self._lives), plan.seed, plan.jobs)


def leftovers():
    runtime = current_runtime()
    driver = runtime.driver()
    return {
        "jobs left": sum(n for states in driver.counts().values() for n in states.values()),
        "locks left": sum(len(driver.scan(prefix)) for prefix in LOCKS),
        "outbox entries left": len(runtime.connections.app_tables.scan("outbox:")),
    }


def audit(runs):
    """How many jobs were committed, how many runs were repeats, and what must never happen."""
    ran = Counter(array("q", runs.read_bytes()))
    committed = dict(db.session.execute(orders.select()).all())
    charged = Counter(db.session.scalars(charges.select()))
    due = Counter(number for number, is_charge in committed.items() if is_charge)
    points = db.session.scalars(sa.select(accounts.c.points)).all()
    writes = db.session.execute(sa.select(tallies.c.step, tallies.c.writes)).all()
    unwritten = [name for name, times in writes if times == 0]
    violations = {
        "committed jobs lost": len(committed.keys() - ran.keys()),
        "rolled-back jobs run": len(ran.keys() - committed.keys()),
        "once effects missed": (due - charged).total(),
        "once effects repeated": (charged - due).total(),
        "increments missed": points.count(0),
        "increments repeated": sum(each - 1 for each in points if each > 1),
        "step writes missed": len(unwritten),
        "step writes repeated": sum(times - 1 for _, times in writes if times > 1),
        "events missed": unwritten.count("paid"),
    }
    return len(committed), ran.total() - len(ran), violations | leftovers()


@contextmanager
def app_on(store):
    # The audit reads through connections that the faults have broken.
    options = {"SQLALCHEMY_ENGINE_OPTIONS": {"pool_pre_ping": True}}
    with chaos_app.create_app(**store.settings, **options).app_context():
        db.create_all()
        try:
            yield
        finally:
            db.session.remove()
            db.engine.dispose()
            current_runtime().connections.close()


def run(store_name, plan):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="chaos-")))
        kind = SERVERS.get(store_name)
        server = kind and stack.enter_context(kind(fsync=True))
        store = stack.enter_context(fresh_store(store_name, folder, server))
        stack.enter_context(app_on(store))
        (runs := folder / "runs").touch()
        env = store.env | {"FLASK_RUNS": runs, "QUEUE_RETRY_AFTER": plan.lease}
        started = time.monotonic()
        with QueueCli(chaos_app.__name__, env) as cli:
            chaos = Chaos(plan, store, cli, runs)
            chaos.rage()
            chaos.drain()
            committed, redelivered, violations = audit(runs)
            violations |= {"workers that quit": chaos.quitters, "orphans": chaos.orphans()}
        seconds = round(time.monotonic() - started)
        return Ledger(committed, chaos.faults, seconds, redelivered, violations)


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.chaos", description=__doc__)
    parser.add_argument("--stores", nargs="+", type=str.lower, choices=STORES, default=STORES)
    parser.add_argument("--jobs", type=int, default=Plan.jobs, help="to commit on each store")
    parser.add_argument("--seed", type=int, default=Plan.seed)
    options, sound = parser.parse_args(), True
    print("| Store | Committed jobs | Faults | Seconds | Redeliveries | Violations |")
    print("|---|--:|--:|--:|--:|---|", flush=True)
    for name in options.stores:
        ledger = run(name, Plan(options.jobs, options.seed))
        broken = ", ".join(f"{n} {what}" for what, n in ledger.violations.items() if n)
        figures = ledger.committed, ledger.faults, ledger.seconds, ledger.redelivered
        row = [name, *(f"{figure:,}" for figure in figures), broken or "none"]
        print(f"| {' | '.join(row)} |", flush=True)
        sound &= not broken
    sys.exit(not sound)


if __name__ == "__main__":
    main()
