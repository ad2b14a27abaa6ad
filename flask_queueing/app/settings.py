"""Settings, read once: from `app.config`, else from the environment."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Self

import sqlalchemy as sa

from ..errors import ConfigurationError, checked
from ..jobs.options import connection_name
from ..support import units
from .database_url import parse as parse_database_url

_REDIS_SCHEMES = ("redis", "rediss", "unix", "redis+sentinel", "rediss+sentinel")


def _switch(value: object) -> bool:
    word = str(value).strip().lower()
    if word not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise ValueError(f"{value!r} is neither true nor false")
    return word in ("true", "yes", "on", "1")


def _redis_url(value: object) -> str:
    scheme, separator, rest = str(value).strip().partition("://")
    if scheme.lower() not in _REDIS_SCHEMES or not separator:
        # The value stays out of the message, because it may hold a password.
        raise ValueError("it must start with redis://, rediss://, redis+sentinel:// or unix://")
    return f"{scheme.lower()}://{rest}"


def _modules(value: Any) -> tuple[str, ...]:
    names = value.replace(",", " ").split() if isinstance(value, str) else value
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise ValueError(f"{value!r} is not a list of module names")
    return tuple(name.strip() for name in names)


def _share(value: object) -> float:
    text = str(value).strip()
    share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    if not 0 < share <= 1:
        raise ValueError(f'{value!r} is not a share; write 0.05 or "5%"')
    return share


def _setting(default: Any, parse: Callable[[Any], Any], *, is_secret: bool = False) -> Any:
    return field(default=default, repr=not is_secret, metadata={"parse": parse})


@dataclass(frozen=True)
class Settings:
    """Each field is the setting `QUEUE_<FIELD>`."""

    connection: str = _setting("database", connection_name)
    redis_url: str | None = _setting(None, _redis_url, is_secret=True)
    database_url: sa.URL | None = _setting(None, parse_database_url, is_secret=True)  # noqa: RUF009
    after_commit: bool = _setting(True, _switch)
    outbox: bool = _setting(True, _switch)
    retry_after: float = _setting(10.0, units.positive_seconds)
    deploy_grace: float = _setting(300.0, units.seconds)
    max_payload: int = _setting(1024 * 1024, units.count)
    discover: tuple[str, ...] | None = _setting(None, _modules)
    alert_wait: float = _setting(60.0, units.positive_seconds)
    alert_failure_share: float = _setting(0.1, _share)

    @classmethod
    def read(cls, config: Mapping[str, Any]) -> Self:
        values = {}
        for setting in fields(cls):
            name = f"QUEUE_{setting.name.upper()}"
            value = os.environ.get(name) if config.get(name) is None else config[name]
            if value is None or (isinstance(value, str) and not value.strip()):
                continue
            parse = setting.metadata["parse"]
            values[setting.name] = checked(ConfigurationError, name, parse, value)
        settings = cls(**values)
        if settings.connection == "redis":
            settings.require_redis_url()
        return settings

    def require_redis_url(self) -> str:
        if self.redis_url is None:
            raise ConfigurationError(
                "The redis connection has no address. "
                "Set QUEUE_REDIS_URL, for example to redis://localhost:6379/0."
            )
        return self.redis_url
