import asyncio
from contextlib import asynccontextmanager
from functools import cache

import asyncpg
import psycopg
import uvloop
from pgqueuer import AsyncpgDriver, PgQueuer, Queries, run
from pgqueuer.db import SyncPsycopgDriver
from pgqueuer.queries import SyncQueries

from benchmarks.app import database_url, work


@asynccontextmanager
async def worker():
    queuer = PgQueuer(AsyncpgDriver(await asyncpg.connect(database_url)))

    @queuer.entrypoint("work")
    async def task(job):
        work(int(job.payload))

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


# What `pgq run` does. That command fails on its own log level with Typer 0.35.
if __name__ == "__main__":
    uvloop.run(run(worker))
