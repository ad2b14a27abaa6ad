"""Reading and editing stored payloads with plain SQL and Redis commands."""

import redis
import sqlalchemy as sa

from .jobs import db

RECORDS = "rq:fq:records"


def edit_records(store, old, new):
    """Replace bytes in the records, which hold the jobs that are not queued yet."""
    with db.engine.begin() as connection:
        update = sa.text("UPDATE queue_records SET value = :value WHERE name = :name")
        records = connection.execute(sa.text("SELECT name, value FROM queue_records")).all()
        for name, value in records:
            connection.execute(update, {"name": name, "value": value.replace(old, new)})
    if store.redis_url:
        with redis.Redis.from_url(store.redis_url) as client:
            for name, value in client.hgetall(RECORDS).items():
                client.hset(RECORDS, name, value.replace(old, new))


def stored_payloads(store):
    """The payload of each job, as bytes, by the job's id."""
    if not store.redis_url:
        with db.engine.connect() as connection:
            return dict(connection.execute(sa.text("SELECT id, payload FROM queue_jobs")).all())
    with redis.Redis.from_url(store.redis_url) as client:
        calls = {key: client.hget(key, "data") for key in client.scan_iter("rq:job:*")}
    # To RQ, the payload is the one argument of a call: ["function", null, [payload], {}].
    return {
        key.decode().removeprefix("rq:job:"): call[call.index(b"{") : call.rindex(b"]", 0, -1)]
        for key, call in calls.items()
    }
