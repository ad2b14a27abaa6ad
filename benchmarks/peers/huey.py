from huey import PostgresHuey, RedisHuey, SqliteHuey

from benchmarks.app import database_url, redis_url, work

if redis_url:
    huey = RedisHuey(url=redis_url, results=False)
elif database_url.startswith("sqlite"):
    huey = SqliteHuey(filename=database_url.removeprefix("sqlite:///"), results=False)
else:
    huey = PostgresHuey(dsn=database_url, results=False)

dispatch = huey.task()(work)
