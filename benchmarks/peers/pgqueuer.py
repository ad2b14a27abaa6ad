import asyncio
from contextlib import asynccontextmanager
from functools import cache, partial

import asyncpg
import psycopg
import uvloop
from pgqueuer import AsyncpgDriver, PgQueuer, Queries, run
from pgqueuer.db import SyncPsycopgDriver
from pgqueuer.queries import SyncQueries

from benchmarks.accounts import IN_FLIGHT, call, write
from benchmarks.app import database_url, work


@asynccontextmanager
async def worker():
    queuer = PgQueuer(AsyncpgDriver(await asyncpg.connect(database_url)))

    @queuer.entrypoint("work")
    async def task(job):
        work(int(job.payload))

    @queuer.entrypoint("write")
    async def write_task(job):
        write(int(job.payload))

    @queuer.entrypoint("call")
    async def call_task(job):
        await call(int(job.payload))

    yield queuer


def install():
    async def create_tables():
        connection = await asyncpg.connect(database_url)
        await Queries(AsyncpgDriver(connection)).install()
        await connection.close()

    asyncio.run(create_tables())


@cache
def queries():
    """A Flask view is synchronous, so it dispatches through psycopg."""
    return SyncQueries(SyncPsycopgDriver(psycopg.connect(database_url, autocommit=True)))


def dispatch(number):
    queries().enqueue("work", b"%d" % number)


def queue_many(entrypoint, numbers):
    count = len(numbers)
    queries().enqueue([entrypoint] * count, [b"%d" % number for number in numbers], [0] * count)


queue_writes = partial(queue_many, "write")
queue_calls = partial(queue_many, "call")

# What `pgq run` does. That command fails on its own log level with Typer 0.35.
if __name__ == "__main__":
    uvloop.run(run(worker, batch_size=100, max_concurrent_tasks=IN_FLIGHT))
