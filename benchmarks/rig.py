import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from tests.support import MariaDB, PostgreSQL, QueueCli, Redis, fresh_store, wait_for

from . import producer
from .board import SLOTS, VARIABLE, Board, rate

OURS = "benchmarks.ours"
WORK = "flask queue work --quiet"
PATIENCE = 900
# The last slot, out of the way of the jobs being timed.
GATE = SLOTS - 1

# As in production: a SQL commit waits for the disk, and Redis keeps its append-only file.
SERVERS = {
    "postgresql": lambda: PostgreSQL(fsync=True),
    "mariadb": lambda: MariaDB("--innodb-log-file-size=96M", fsync=True),
    "redis": lambda: Redis("--appendfsync", "everysec"),
}


@contextmanager
def new_store(name):
    """A store on a server of its own, so that nobody pays for another's leftovers."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="benchmark-")))
        server = stack.enter_context(SERVERS[name]()) if name in SERVERS else None
        yield stack.enter_context(fresh_store(name, folder, server)), folder


@contextmanager
def new_rig(store_name, module=OURS, data_store=None, **env):
    """On Redis, the app's data is in SQLite unless `data_store` names another database."""
    with new_store(store_name) as (store, folder), ExitStack() as stack:
        if data_store:
            data, _ = stack.enter_context(new_store(data_store))
            store = replace(store, database_url=data.database_url)
        # The shop reads DATABASE_URL and the plain names; `benchmarks.app` reads the prefixed ones.
        env |= store.env | store.settings | {"DATABASE_URL": store.database_url}
        env[VARIABLE] = str(folder / "board")
        spawn = multiprocessing.get_context("spawn")
        with (
            ProcessPoolExecutor(1, spawn) as pool,
            QueueCli(f"{module}:app", env) as cli,
        ):
            pool.submit(producer.load, module, env).result()
            yield Rig(Board(env[VARIABLE]), cli, pool)


class Rig:
    """One queue on an empty store, with a process that dispatches and any number that work."""

    def __init__(self, board, cli, pool):
        self.board = board
        self.cli = cli
        self._pool = pool
        self._workers = []

    def produce(self, function, *args, **options):
        """Run a function of `producer` in the dispatching process."""
        return self._pool.submit(function, *args, **options).result()

    def call(self, name, *args, **options):
        """Run a function of the queue's module in the dispatching process."""
        return self.produce(producer.call, name, *args, **options)

    @contextmanager
    def worker(self, command=WORK):
        worker = self.cli.spawn(*command.split())
        self._workers.append(worker)
        yield worker
        self._workers.remove(worker)
        if command.startswith(WORK):
            worker.stop()  # It hands back what it holds, since the store may be used again.
        worker.kill()

    def wait(self, condition):
        def met():
            for worker in self._workers:
                assert worker.running, f"A worker ended: {worker}"
            return condition()

        wait_for(met, PATIENCE, explain=lambda: "\n".join(map(str, self._workers)))

    def wait_for_jobs(self, numbers):
        self.wait(lambda: self.board.is_full(numbers))

    def drain_rate(self, numbers, seconds=PATIENCE):
        """Jobs a second, until all have started or `seconds` after the first."""
        times = self.board.times
        self.wait(lambda: times[numbers[0]] and times[numbers[1]])
        deadline = times[numbers[0]] + seconds
        self.wait(lambda: self.board.is_full(numbers) or time.monotonic() > deadline)
        return rate(self.board.starts(numbers))

    def waits(self, sent):
        """Milliseconds from each dispatch to its job's start."""
        self.wait_for_jobs(list(sent))
        return [1000 * (self.board.times[number] - moment) for number, moment in sent.items()]

    @contextmanager
    def holding(self, processes=1):
        """Keep our running workers inside a job each, so that they meet a full queue together."""
        holders = range(GATE - processes, GATE)
        self.board.wipe([GATE, *holders])
        for number in holders:
            self.call("hold", number, GATE)
            self.wait_for_jobs([number])
        yield
        self.board.stamp(GATE)
