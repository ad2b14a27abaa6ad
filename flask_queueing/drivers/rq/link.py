"""The connections to Redis, and the Lua scripts that run on them."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.resources import files
from typing import Any

import hiredis
import msgspec
import redis
from rq.defaults import RQ_KEY_PREFIX

from ...errors import QueueError, StoreUnavailable
from . import refusals, sentinel
from .url import address_of, client_for

CHUNK = 1000  # Lua unpacks some 8,000 values at most.
_MEGABYTE = 2**20  # No Redis can be set to refuse a command of less than this.
_SHARED_LUA = ("keys", "queues", "ranking", "writes")
# Redis defines a script's functions anew at each call, so these frequent ones go without the rest.
_NEED_ONLY_KEYS = ("push", "read", "jobs")

_pack = msgspec.msgpack.Encoder().encode
_pack_command: Any = hiredis.pack_command
_PREFIX = RQ_KEY_PREFIX.encode()


@cache
def _script(name: str) -> tuple[bytes, bytes]:
    folder = files(__package__) / "lua"
    shared = ("keys",) if name in _NEED_ONLY_KEYS else _SHARED_LUA
    source = b"".join((folder / f"{part}.lua").read_bytes() for part in (*shared, name))
    return source, hashlib.sha1(source, usedforsecurity=False).hexdigest().encode()


class Link:
    """Runs scripts and commands on one Redis server, and translates its errors."""

    def __init__(self, url: str) -> None:
        self._master = sentinel.Master(url) if sentinel.is_sentinel_url(url) else None
        self.redis = self._master.client if self._master else client_for(url)
        self.address = self._master.address if self._master else address_of(url)
        self._idle: list[tuple[int, Any]] = []  # connections, each with the process that made it

    def run(self, name: str, *arguments: object) -> Any:
        """Run a script. The client and its pool would cost as much again as the round trip."""
        source, sha = _script(name)
        packed = _pack(arguments)
        connection = self._connection()
        try:
            try:
                reply = _exchange(connection, b"EVALSHA", sha, b"0", _PREFIX, packed)
            except redis.exceptions.NoScriptError:
                reply = _exchange(connection, b"EVAL", source, b"0", _PREFIX, packed)
        except BaseException as error:
            self._discard(connection)  # A reply may still be on its way.
            if not isinstance(error, redis.RedisError):
                raise
            if self._was_too_large(len(packed), error):
                raise refusals.too_large(self.address, len(packed)) from error
            raise self._translate(error) from error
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
        if self._master:
            self._master.follow()
        try:
            yield self.redis
        except redis.RedisError as error:
            raise self._translate(error) from error

    def _connection(self) -> Any:
        pool = self.redis.connection_pool
        if self._master:
            self._master.follow()
        while connection := self._take_idle():
            # Something to read on an idle connection is the server hanging up. And a Sentinel
            # pool disowns the connections to a former master.
            with suppress(redis.RedisError):
                if pool.owns_connection(connection) and not connection.can_read():
                    return connection
            self._discard(connection)
        try:
            return pool.get_connection()
        except redis.RedisError as error:
            raise refusals.translate(error, self.address, was_sent=False) from error

    def _take_idle(self) -> Any:
        """One of this process's idle connections, or None."""
        with suppress(IndexError):
            while True:
                pid, connection = self._idle.pop()
                if pid == os.getpid():
                    return connection
        return None

    def _discard(self, connection: Any) -> None:
        connection.disconnect()
        self.redis.connection_pool.release(connection)

    def _translate(self, error: redis.RedisError) -> QueueError:
        was_refused = sentinel.is_from_demoted_master(error)
        translated = refusals.translate(error, self.address, was_sent=not was_refused)
        if isinstance(translated, StoreUnavailable):
            # After a failover, only a new connection finds the new primary under the old name.
            while connection := self._take_idle():
                self._discard(connection)
            self.redis.connection_pool.disconnect(inuse_connections=False)
        return translated

    def _was_too_large(self, size: int, error: redis.RedisError) -> bool:
        """Redis hangs up on a command over its limits, which looks just like an outage.

        It was the size if Redis hangs up on a harmless command of that size too, and on no other.
        """
        if "invalid bulk length" in str(error):
            return True
        if size < _MEGABYTE - 1000 or not isinstance(error, redis.ConnectionError):
            return False
        small, large = self._try_a_command_of(0), self._try_a_command_of(size)
        hung_up = large is not None and not isinstance(large, redis.TimeoutError)
        return small is None and hung_up and self._try_a_command_of(0) is None

    def _try_a_command_of(self, size: int) -> redis.RedisError | None:
        try:
            self.redis.eval("return 0", 0, bytes(size))
        except redis.RedisError as error:
            return error
        return None


def _exchange(connection: Any, *command: bytes) -> Any:
    packed = _pack_command(command)
    # The socket's timeout applies to each piece, so a long command gets the time that it needs.
    pieces = [packed[start : start + _MEGABYTE] for start in range(0, len(packed), _MEGABYTE)]
    connection.send_packed_command(pieces)
    return connection.read_response()
