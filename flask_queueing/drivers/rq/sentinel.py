"""Reaching whichever Redis the sentinels call the master.

The URL is `redis+sentinel://[user:password@]host[:port][,host[:port]...]/name[/db][?options]`, or
`rediss+sentinel://` for TLS. An option whose name begins with `sentinel_` is for the sentinels.
"""

import re
import time
from typing import Any
from urllib.parse import parse_qsl, unquote, urlencode

import redis
from redis.connection import parse_url
from redis.sentinel import MasterNotFoundError, Sentinel

from ...errors import ConfigurationError
from .url import client_for

_URL = re.compile(
    r"(?P<scheme>rediss?)\+sentinel://(?P<login>[^/?#]*@)?(?P<hosts>[^/?#@]+)"
    r"/(?P<name>[^/?#@]+)(/(?P<db>\d+))?/?(\?(?P<query>.*))?"
)
_HOST = re.compile(r"(\[(?P<ipv6>[\da-fA-F:.]+)\]|(?P<name>[\w.-]+))(:(?P<port>\d{1,5}))?")
_USUAL_PORT = 26379
_FOR_SENTINELS = "sentinel_"
# A sentinel that hangs must not hold a request up for long, because the next one may answer.
_SENTINEL_TIMEOUTS = {"socket_timeout": "1", "socket_connect_timeout": "1"}
_ASK_EVERY = 0.5  # seconds
_ASK_AFTER_SILENCE = 10  # times as long as the sentinels have taken not to answer
_DEMOTED = "previous master is now a slave"  # how redis-py reports a write that a replica refused


def is_sentinel_url(url: str) -> bool:
    return url.partition("://")[0].endswith("+sentinel")


def is_from_demoted_master(error: redis.RedisError) -> bool:
    return _DEMOTED in str(error)


class Master:
    """The client for a Sentinel URL, and the means to notice a failover.

    redis-py asks the sentinels only when it connects. But a master that has been replaced goes on
    taking writes for some seconds, and all of those are lost. So we also ask while it answers.
    """

    def __init__(self, url: str) -> None:
        if (parts := _URL.fullmatch(url)) is None:
            raise _wrong_form()
        scheme, hosts = parts["scheme"], parts["hosts"].replace(" ", "").split(",")
        for_master, for_sentinels = _split_options(parts["query"] or "")
        sentinel_scheme = _scheme_of_sentinels(for_sentinels.pop("ssl", None), scheme)
        self._sentinels = _Sentinels(  # type: ignore[no-untyped-call,unused-ignore]
            list(map(_host_and_port, hosts)),
            sentinel_kwargs=_options(sentinel_scheme, "", "", for_sentinels),
        )
        options = _options(scheme, parts["login"] or "", parts["db"] or "", for_master)
        self.client: Any = self._sentinels.master_for(
            unquote(parts["name"]), redis_class=_Client, max_connections=10_000, **options
        )
        self.address = f"{scheme}+sentinel://{','.join(hosts)}/{parts['name']}"
        self.address += f"/{parts['db']}" if parts["db"] else ""
        self._ask_at = 0.0

    def follow(self) -> None:
        """Ask where the master is, if it is time to. The pool drops its connections to another."""
        pool, began = self.client.connection_pool, time.monotonic()
        if began < self._ask_at or pool.master_address is None:
            return
        self._ask_at = began + _ASK_EVERY
        try:
            pool.get_master_address()
        except redis.RedisError:  # The master that we know may well be working.
            self._ask_at += (time.monotonic() - began) * _ASK_AFTER_SILENCE


class _Client(redis.Redis):
    def close(self) -> None:
        """redis-py would leave the connections to the sentinels open."""
        super().close()
        pool: Any = self.connection_pool
        for sentinel in pool.sentinel_manager.sentinels:
            sentinel.close()


class _Sentinels(Sentinel):
    def discover_master(self, service_name: str) -> Any:
        """redis-py's own message prints each client, in some releases with its password."""
        try:
            return super().discover_master(service_name)
        except MasterNotFoundError as error:
            reason = _reason_in(str(error))
        raise MasterNotFoundError(f"no sentinel names a live master {service_name!r}{reason}")


def _reason_in(text: str) -> str:
    if "AuthenticationError" in text:
        return "; a sentinel refuses the login, which is the option sentinel_password"
    if "certificate verify failed" in text:
        return "; a sentinel's certificate is not trusted"
    return "; a sentinel does not answer" if "Error" in text else ""


def _host_and_port(text: str) -> tuple[str, int]:
    if (found := _HOST.fullmatch(text)) is None:
        raise _wrong_form()
    return found["ipv6"] or found["name"], int(found["port"] or _USUAL_PORT)


def _split_options(query: str) -> tuple[dict[str, str], dict[str, str]]:
    """Those for the master, and those for the sentinels, which share its options for TLS."""
    given = dict(parse_qsl(query))
    master = {name: value for name, value in given.items() if not name.startswith(_FOR_SENTINELS)}
    shared = {name: value for name, value in master.items() if name.startswith("ssl_")}
    own = {name.removeprefix(_FOR_SENTINELS): given[name] for name in given.keys() - master.keys()}
    return master, _SENTINEL_TIMEOUTS | shared | own


def _scheme_of_sentinels(ssl: str | None, scheme_of_master: str) -> str:
    if ssl is None:
        return scheme_of_master
    if ssl.lower() not in ("true", "false"):
        raise ConfigurationError("QUEUE_REDIS_URL is wrong: sentinel_ssl is true or false.")
    return "rediss" if ssl.lower() == "true" else "redis"


def _options(scheme: str, login: str, db: str, query: dict[str, str]) -> dict[str, Any]:
    """The arguments that a plain URL with these parts gives, checked and filled in as usual."""
    if scheme == "redis":
        query = {name: value for name, value in query.items() if not name.startswith("ssl_")}
    url = f"{scheme}://{login}/{db}?{urlencode(query)}"
    with client_for(url) as unconnected:
        usual = unconnected.connection_pool.connection_kwargs
    # The pool has added arguments of its own, which would not suit another pool.
    wanted = {*parse_url(url), *_SENTINEL_TIMEOUTS, "retry"}  # type: ignore[no-untyped-call]
    return {name: usual[name] for name in wanted if name in usual} | {"ssl": scheme == "rediss"}


def _wrong_form() -> ConfigurationError:
    return ConfigurationError(
        "QUEUE_REDIS_URL is wrong: write redis+sentinel://:password@host1:26379,host2/name/0, "
        "with the name that the sentinels know the master by. In a password, write / as %2F, "
        "? as %3F and # as %23."
    )
