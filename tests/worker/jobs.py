import gc
import math
import multiprocessing
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import sqlalchemy as sa
from flask import g

from flask_queueing import Job
from flask_queueing.middleware import WithoutOverlapping
from flask_queueing.worker.thread_loop import ThreadLoop

from .parts import Row, db, lab_file, note, wait_at_gate


class Quick(Job):
    """Notes its start, its end and its failure. Subclasses fill in `work`."""

    def handle(self):
        self.note("start")
        self.work()
        self.note("end")
        return self.attempt

    def work(self):
        pass

    def failed(self, error):
        self.write("failed")
        self.note("failed", error=type(error).__name__)

    def note(self, event, **details):
        note(self.job_id, event, attempt=self.attempt, **details)

    def write(self, text):
        db.session.add(Row(text=f"{self.job_id} {text}"))
        db.session.flush()

    def hold(self):
        wait_at_gate(self.job_id, f"{self.job_id}-{self.attempt}")

    def start_programs(self, *, detached):
        programs = [subprocess.Popen(["sleep", "300"], start_new_session=d) for d in detached]
        self.note("spawned", pids=[program.pid for program in programs])


class Tiny(Job):
    """So small that a worker claims many at once."""

    def handle(self):
        pass


class Numbered(Tiny):
    number: int

    unique = True


class Innocent(Quick):
    tries = 1


class Tick(Quick):
    queue = "ticks"


class Writer(Quick):
    def work(self):
        self.write("written")


class Insert(Job):
    text: str

    def handle(self):
        db.session.add(Row(text=self.text))


class GivingUp(Job):
    def handle(self):
        self.fail()


class Flaky(Quick):
    backoff = 0.1
    unique = True

    def work(self):
        self.note("context", stale="seen" in g)
        g.seen = True
        self.write(f"attempt {self.attempt}")
        self.note("dispatched", id=Quick().dispatch().id)
        if self.attempt == 1:
            raise ConnectionError("not yet")


class Broken(Quick):
    secret: str = ""

    def work(self):
        raise ValueError("out of paper")


class Doomed(Broken):
    tries = 2
    backoff = 0
    unique = True


class Urgent(Broken):
    """Broken until the test lets it go."""

    tries = 2
    backoff = 0

    def retry_until(self):
        return datetime.now(UTC) + timedelta(seconds=0.2)

    def work(self):
        if not lab_file(self.job_id).exists():
            super().work()


class Held(Quick):
    """Runs until the test lets it go."""

    keep_for = 600

    def work(self):
        self.hold()


class Fragile(Held):
    tries = 1


class Exclusive(Fragile):
    name: str

    unique = True

    def middleware(self):
        return [WithoutOverlapping()]


class Reporting(Held):
    def work(self):
        self.progress(0, 4)
        self.progress(1, 4)
        self.hold()


class Parent(Held):
    def work(self):
        self.start_programs(detached=[False])
        self.note("stuck")
        if self.attempt == 1:
            spin_in_c()


class Stuck(Quick):
    tries = 1
    timeout = 2

    def work(self):
        self.write("flushed")
        self.start_programs(detached=[False, True])
        while True:
            with suppress(BaseException):
                self.hold()


class Slow(Fragile):
    timeout = 1


class Spinning(Slow):
    def work(self):
        spin_in_c()


class Crashing(Quick):
    tries = 2
    backoff = 0

    def work(self):
        os.kill(os.getpid(), signal.SIGKILL)


class CrashingOnCue(Held):
    tries = 1

    def work(self):
        self.start_programs(detached=[True])
        self.hold()
        os.kill(os.getpid(), signal.SIGKILL)


class Fatal(Innocent):
    """As when a job takes its machine down."""

    def work(self):
        os.kill(os.getppid(), signal.SIGKILL)
        self.hold()


class Hungry(Quick):
    def work(self):
        sys.ballast = b"x" * 200 * 2**20


class Connected(Held):
    def work(self):
        self.note("connected", backend=db.session.scalar(sa.select(sa.func.pg_backend_pid())))
        self.hold()


class Unruly(Quick):
    trick: str

    tries = 1

    def work(self):
        getattr(self, self.trick)()

    def exit(self):
        sys.exit(3)

    def interrupt(self):
        raise KeyboardInterrupt

    def recurse(self):
        self.recurse()

    def shout(self):
        raise ValueError("\x1b[2J\n\0\udc80" * 500_000)

    def mumble(self):
        raise type("Mumble", (Exception,), {"__str__": lambda _: 1 / 0})()

    def miscount(self):
        self.progress(math.nan, math.inf)

    def read_input(self):
        assert sys.stdin.read() == ""

    def fork(self):
        if (pid := os.fork()) == 0:
            sys.exit()
        os.waitpid(pid, 0)

    def terminate(self):
        context = multiprocessing.get_context("fork")
        with context.Pool(1) as pool:
            pool.apply_async(time.sleep, [600]).wait(0.1)
        for _ in range(10):  # A signal right after the fork must not be missed.
            (process := context.Process(target=time.sleep, args=[600])).start()
            process.terminate()
            process.join()

    def fork_without_channels(self):
        journal = serving()._journal._pipe
        if (pid := os.fork()) == 0:
            self.progress(1, 2)
            os._exit(not os.path.samestat(os.fstat(journal), os.stat(os.devnull)))  # noqa: PTH116
        assert os.waitpid(pid, 0)[1] == 0

    def garble(self):
        serving()._journal._write_and_ring(b"nonsense\n")
        self.hold()

    def break_a_thread(self):
        self.progress(1, 3)
        self.progress(2, 3)  # This one is left to a timer's thread.
        serving()._journal.write = None
        self.hold()


def serving():
    return next(each for each in gc.get_objects() if type(each) is ThreadLoop)


class BadHook(Broken):
    crash: bool = False

    tries = 1

    def failed(self, error):
        self.note("failed")
        if self.crash:
            os._exit(1)
        raise LookupError("in the hook")


def spin_in_c():
    """One call that never returns to Python, so neither a signal handler nor a thread can run."""
    re.match("(a+)+$", "a" * 99 + "!")


# Functions for plain RQ to enqueue.


def add(left, right):
    note("add", "end", rows=db.session.query(Row).count())
    return left + right


def divide(left, right):
    note("divide", "start")
    return left / right


def linger(gate):
    note(gate, "start")
    wait_at_gate(gate)
