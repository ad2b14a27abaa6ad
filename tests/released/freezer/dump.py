"""Writing a store out as text, for `Frozen` to load."""

import base64
import json
import re
import shlex
import subprocess
import time
import zlib
from itertools import chain

import redis
import sqlalchemy as sa

from tests.support.servers import find_program

# How each database spells bytes that are text.
BYTES = {"sqlite": "CAST({} AS BLOB)", "postgresql": "convert_to({}, 'UTF8')", "mysql": "{}"}
# In a traceback, the folders above one of the project's packages, or above any other file.
FOLDERS = re.compile(r'(?<=")/[^"]*?/(?=(flask_queueing|sample_app|tests)/|[^/"]+\.py\\?")')
HOST = re.compile(r'(?<="host":")[^"]*')
NEUTRAL_HOST = "worker-host"


def dump(store, target, **facts):
    files = {"facts.json": json.dumps({"frozen_at": int(time.time()), **facts}, indent=2) + "\n"}
    with sa.create_engine(store.database_url, poolclass=sa.NullPool).connect() as connection:
        files["tables.sql"] = "".join(f"{each};\n" for each in tables(connection))
        files["rows.sql"] = "".join(f"{each};\n" for each in rows(connection))
    if store.redis_url:
        with redis.Redis.from_url(store.redis_url, decode_responses=True) as client:
            files["keys.redis"] = "".join(f"{shlex.join(map(str, c))}\n" for c in keys(client))
    target.mkdir(parents=True)
    for name, text in files.items():
        (target / name).write_text(text, encoding="utf-8")


def neutral(text):
    """Without the paths and the name of the machine that froze it."""
    return HOST.sub(NEUTRAL_HOST, FOLDERS.sub("/srv/", text))


def tables(connection):
    """The definitions, in the database's own words."""
    run = connection.exec_driver_sql
    if connection.dialect.name == "sqlite":
        journal = f"PRAGMA journal_mode={run('PRAGMA journal_mode').scalar()}"
        return [journal, *run("SELECT sql FROM sqlite_master WHERE sql IS NOT NULL").scalars()]
    if connection.dialect.name == "mysql":
        names = sa.inspect(connection).get_table_names()
        return [run(f"SHOW CREATE TABLE {name}").one()[1] for name in names]
    address = str(connection.engine.url.set(drivername="postgresql"))
    command = [find_program("pg_dump"), "--schema-only", "--no-owner", address]
    script = subprocess.check_output(command, text=True)
    return re.findall(r"^((?:CREATE|ALTER) .*?);$", script, re.MULTILINE | re.DOTALL)


def rows(connection):
    (metadata := sa.MetaData()).reflect(connection)
    for table in metadata.sorted_tables:
        # Raw SQL, so that SQLAlchemy converts no value.
        for row in connection.exec_driver_sql(f"SELECT * FROM {table.name} ORDER BY 1"):
            values = ", ".join(literal(value, connection.dialect.name) for value in row)
            yield f"INSERT INTO {table.name} VALUES ({values})"


def literal(value, dialect):
    if value is None:
        return "NULL"
    if isinstance(value, bytes):
        return BYTES[dialect].format(literal(value.decode(), dialect))
    if isinstance(value, str):
        text = neutral(value).replace("'", "''")
        return "'{}'".format(text.replace("\\", "\\\\") if dialect == "mysql" else text)
    return repr(value)


def keys(client):
    """The commands that would make each key again."""
    for key in sorted(client.scan_iter()):
        match client.type(key):
            case "hash":
                yield from (("HSET", key, *pair) for pair in neutral_fields(client.hgetall(key)))
            case "list":
                yield from (("RPUSH", key, item) for item in client.lrange(key, 0, -1))
            case "set":
                yield from (("SADD", key, member) for member in sorted(client.smembers(key)))
            case "zset":
                for member, score in client.zrange(key, 0, -1, withscores=True):
                    yield "ZADD", key, score, member
            case "stream":
                for entry, fields in client.xrange(key):
                    yield "XADD", key, entry, *chain.from_iterable(neutral_fields(fields))
            case "none":
                continue  # It has just expired.
            case other:
                raise NotImplementedError(f"{key} is a {other}. Teach the freezer to write those.")
        if (seconds := client.ttl(key)) >= 0:
            yield "EXPIREAT", key, int(time.time()) + seconds


def neutral_fields(fields):
    for name, value in sorted(fields.items()):
        if name == "exc_string":  # RQ compresses its copy of a traceback.
            traceback = neutral(zlib.decompress(base64.b64decode(value)).decode())
            yield name, base64.b64encode(zlib.compress(traceback.encode())).decode()
        else:
            yield name, NEUTRAL_HOST if name == "hostname" else neutral(value)
