"""From `QUEUE_REDIS_URL` to a client. The URL says where Redis is, and we say how to talk to it."""

from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

import redis
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.retry import Retry

from ...errors import ConfigurationError

_TIMEOUTS = {"socket_timeout": 4, "socket_connect_timeout": 2}

# An app often shares its URL with clients of its own, for which these options are meant. We and RQ
# need replies as bytes and in their usual shapes, a connection for each thread, and no resending.
_IGNORED = {
    *("decode_responses", "encoding", "encoding_errors", "protocol", "legacy_responses"),
    *("max_connections", "timeout", "retry", "retry_on_timeout", "retry_on_error"),
}
_parse_url: Callable[[str], dict[str, Any]] = parse_url


def address_of(url: str) -> str:
    """The URL without its password."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def client_for(url: str) -> Any:
    try:
        options = {name: value for name, value in _parse_url(url).items() if name not in _IGNORED}
        for name, seconds in _TIMEOUTS.items():
            if options.get(name, 0) <= 0:
                options[name] = seconds
        # Only the caller knows whether a command is still wanted, so none is sent again.
        pool = redis.ConnectionPool(max_connections=10_000, retry=Retry(NoBackoff(), 0), **options)
        # This does not connect, but it does refuse an option that redis-py does not know.
        pool.connection_class(**pool.connection_kwargs)
    except (ValueError, TypeError, redis.RedisError) as error:
        raise ConfigurationError(f"QUEUE_REDIS_URL is wrong: {str(error).rstrip('.')}.") from None
    return redis.Redis.from_pool(pool)
