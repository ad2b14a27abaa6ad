"""The connection to Redis, the Lua scripts, and what Redis's errors mean."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.resources import files
from typing import Any
from urllib.parse import urlsplit

import msgspec
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry
from rq.defaults import RQ_KEY_PREFIX

from ...errors import ConfigurationError, StoreUnavailable, StoreUnreachable

_pack = msgspec.msgpack.Encoder().encode
_PREFIX = RQ_KEY_PREFIX.encode()


@cache
def _script(name: str) -> tuple[bytes, bytes]:
    folder = files(__package__) / "lua"
    source = (folder / "keys.lua").read_bytes() + (folder / f"{name}.lua").read_bytes()
    return source, hashlib.sha1(source, usedforsecurity=False).hexdigest().encode()


class Link:
    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        self.address = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
        try:
            # No resending: only the caller knows whether a command is still wanted.
            self.redis: Any = redis.Redis.from_url(
                url, socket_timeout=4, socket_connect_timeout=2, retry=Retry(NoBackoff(), 0)
            )
        except ValueError as error:
            raise ConfigurationError(f"QUEUE_REDIS_URL is wrong: {error}.") from None
        self._pool: Any = self.redis.connection_pool

    def run(self, name: str, *arguments: object) -> Any:
        """Run a script. Going straight to a pooled connection halves the cost of a call."""
        source, sha = _script(name)
        tail = (b"0", _PREFIX, _pack(arguments))
        try:
            connection = self._pool.get_connection()
        except redis.RedisError as error:
            raise StoreUnreachable(self._unavailable(error)) from error
        try:
            try:
                connection.send_command("EVALSHA", sha, *tail)
                return connection.read_response()
            except redis.exceptions.NoScriptError:
                connection.send_command("EVAL", source, *tail)
                return connection.read_response()
        except redis.RedisError as error:
            raise StoreUnavailable(self._unavailable(error)) from error
        finally:
            self._pool.release(connection)

    @contextmanager
    def client(self) -> Iterator[Any]:
        """The ordinary client, with its errors translated."""
        try:
            yield self.redis
        except redis.RedisError as error:
            raise StoreUnavailable(self._unavailable(error)) from error

    def _unavailable(self, error: Exception) -> str:
        return (
            f"Redis at {self.address} is not available ({str(error).rstrip('.')}). "
            "Check that it is running, and check QUEUE_REDIS_URL."
        )
