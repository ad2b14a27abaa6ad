"""The connection to Redis, the Lua scripts, and what Redis's errors mean."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.resources import files
from typing import Any
from urllib.parse import urlsplit

import hiredis
import msgspec
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry
from rq.defaults import RQ_KEY_PREFIX

from ...errors import ConfigurationError, StoreUnavailable, StoreUnreachable

CHUNK = 1000  # Lua unpacks some 8,000 values at most

_pack = msgspec.msgpack.Encoder().encode
_pack_command: Any = hiredis.pack_command
_PREFIX = RQ_KEY_PREFIX.encode()


@cache
def _script(name: str) -> tuple[bytes, bytes]:
    folder = files(__package__) / "lua"
    source = (folder / "keys.lua").read_bytes() + (folder / f"{name}.lua").read_bytes()
    return source, hashlib.sha1(source, usedforsecurity=False).hexdigest().encode()


class Link:
    """Runs scripts and commands on one Redis server."""

    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        self.address = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
        try:
            # No resending: only the caller knows whether a command is still wanted.
            self.redis: Any = redis.Redis.from_url(
                url,
                max_connections=10_000,
                socket_timeout=4,
                socket_connect_timeout=2,
                retry=Retry(NoBackoff(), 0),
            )
        except ValueError as error:
            raise ConfigurationError(f"QUEUE_REDIS_URL is wrong: {error}.") from None
        self._idle: list[tuple[int, Any]] = []  # connections, each with the process that made it

    def run(self, name: str, *arguments: object) -> Any:
        """Run a script. The client and its pool would cost as much again as the round trip."""
        source, sha = _script(name)
        tail = (b"0", _PREFIX, _pack(arguments))
        connection = self._connection()
        try:
            try:
                connection.send_packed_command([_pack_command((b"EVALSHA", sha, *tail))])
                reply = connection.read_response()
            except redis.exceptions.NoScriptError:
                connection.send_command("EVAL", source, *tail)
                reply = connection.read_response()
        except BaseException as error:
            connection.disconnect()  # A reply may still be on its way.
            self.redis.connection_pool.release(connection)
            if isinstance(error, redis.RedisError):
                raise StoreUnavailable(self._unavailable(error)) from error
            raise
        self._idle.append((os.getpid(), connection))
        return reply

    def now(self) -> float:
        with self.client() as client:
            seconds, microseconds = client.time()
        return float(seconds + microseconds / 1e6)

    def each(self, commands: Iterable[tuple[Any, ...]]) -> list[Any]:
        """Run commands in one round trip."""
        with self.client() as redis, redis.pipeline(transaction=False) as pipeline:
            for command in commands:
                pipeline.execute_command(*command)
            return list(pipeline.execute())

    @contextmanager
    def client(self) -> Iterator[Any]:
        """The ordinary client, with its errors translated."""
        try:
            yield self.redis
        except redis.RedisError as error:
            raise StoreUnavailable(self._unavailable(error)) from error

    def _connection(self) -> Any:
        pool = self.redis.connection_pool
        with suppress(IndexError):
            pid, connection = self._idle.pop()
            if pid == os.getpid():
                # Something to read on an idle connection is the server hanging up.
                with suppress(redis.RedisError):
                    if not connection.can_read():
                        return connection
                connection.disconnect()
                pool.release(connection)
        try:
            return pool.get_connection()
        except redis.RedisError as error:
            raise StoreUnreachable(self._unavailable(error)) from error

    def _unavailable(self, error: Exception) -> str:
        return (
            f"Redis at {self.address} is not available ({str(error).rstrip('.')}). "
            "Check that it is running, and check QUEUE_REDIS_URL."
        )
