from huey import PostgresHuey, RedisHuey, SqliteHuey

from benchmarks.accounts import ACCOUNTS, write
from benchmarks.app import database_url, redis_url, work

if redis_url:
    huey = RedisHuey(url=redis_url, results=False)
elif database_url.startswith("sqlite"):
    huey = SqliteHuey(filename=database_url.removeprefix("sqlite:///"), results=False)
else:
    huey = PostgresHuey(dsn=database_url, results=False)

dispatch = huey.task()(work)
write_task = huey.task()(write)


@huey.task(retries=3)
def locked_write(number):
    with huey.lock_task(f"account-{number % ACCOUNTS}"):
        write(number)


def queue_writes(numbers):
    write_task.map(numbers)


def queue_locked_writes(numbers):
    locked_write.map(numbers)
