"""From `QUEUE_DATABASE_URL` to an engine. No message quotes the URL: it may hold a password."""

from importlib.util import find_spec
from pathlib import Path

import sqlalchemy as sa

from ..errors import ConfigurationError

_BACKENDS = {
    "sqlite": "sqlite",
    "postgres": "postgresql",
    "postgresql": "postgresql",
    "mysql": "mysql",
    "mysql2": "mysql",
    "mariadb": "mariadb",
}
# For a URL that names no driver: each driver with its module, the best one first.
_MYSQL_DRIVERS = {"pymysql": "pymysql", "mysqldb": "MySQLdb"}
_DRIVERS = {
    "postgresql": {"psycopg": "psycopg", "psycopg2": "psycopg2"},
    "mysql": _MYSQL_DRIVERS,
    "mariadb": _MYSQL_DRIVERS,
}
_USUAL_PORTS = {"postgresql": 5432, "mysql": 3306, "mariadb": 3306}


def parse(value: object) -> sa.URL:
    """Take a URL as hosts write it, and give one that SQLAlchemy understands."""
    url = value if isinstance(value, sa.URL) else _from_text(str(value).strip())
    scheme, _, driver = url.drivername.lower().partition("+")
    if (backend := _BACKENDS.get(scheme)) is None:
        raise ValueError("it must start with postgresql://, mysql://, mariadb:// or sqlite:///")
    if backend == "sqlite":
        if url.host or url.database in (None, "", ":memory:") or "uri" in url.query:
            raise ValueError("workers need the path of a file, as in sqlite:///queue.sqlite3")
        return url.set(drivername=f"sqlite+{driver}" if driver else "sqlite")
    url = url.set(drivername=f"{backend}+{driver or _installed_driver(backend)}")
    return url if backend == "postgresql" else _with_mysql_options(url)


def _from_text(text: str) -> sa.URL:
    try:
        url = sa.make_url(text)
    except (sa.exc.ArgumentError, ValueError):
        raise ValueError("it must look like postgresql://user:password@host/name") from None
    # After a bare @ in the password, the rest of it would be taken for the host, and be shown.
    in_options = sum(str(value).count("@") for value in url.query.values())
    if not text.lower().startswith("sqlite") and text.count("@") > 1 + in_options:
        if "@" not in (url.username or ""):
            raise ValueError("write each @ in its password as %40")
        if "@" in f"{url.host}{url.database}":
            raise ValueError("write each @ in its user and password as %40")
    return url


def _installed_driver(backend: str) -> str:
    drivers = _DRIVERS[backend]
    installed = [driver for driver, module in drivers.items() if find_spec(module)]
    return (installed or list(drivers))[0]


def _with_mysql_options(url: sa.URL) -> sa.URL:
    """Hosts add options that are meant for the clients of other languages."""
    if "ssl-mode" in url.query:
        raise ValueError("its driver has no ssl-mode. Write ssl_ca=<the host's CA file> instead")
    url = url.difference_update_query(["reconnect"])  # The queue always does.
    return url if "charset" in url.query else url.update_query_dict({"charset": "utf8mb4"})


def in_folder(url: sa.URL, folder: str) -> sa.URL:
    """A relative SQLite path starts in the instance folder, as it does in Flask-SQLAlchemy."""
    if url.get_backend_name() != "sqlite":
        return url
    return url.set(database=str(Path(folder, url.database or "")))


def is_same_database(one: sa.URL, other: sa.URL) -> bool:
    """False can be wrong, because one server may have several names."""
    return _identity(one) == _identity(other)


def _identity(url: sa.URL) -> tuple[object, ...]:
    backend = url.get_backend_name()
    if backend == "sqlite":
        return (Path((url.database or "").removeprefix("file:")).resolve(),)
    # Another user or other options can lead to another schema.
    choices = url.username, *(url.query.get(name) for name in ("options", "host", "unix_socket"))
    return url.host, url.port or _USUAL_PORTS.get(backend), url.database, *choices


def engine_for(url: sa.URL) -> sa.Engine:
    """This does not connect."""
    backend = url.get_backend_name()
    try:
        engine = sa.create_engine(url)
    except ImportError as error:
        extra = "postgresql" if backend == "postgresql" else "mysql"
        raise ConfigurationError(
            f"QUEUE_DATABASE_URL needs the package {error.name}. Install that, or run "
            f"`pip install 'flask-queueing[{extra}]'` and start the URL with {backend}://."
        ) from None
    except sa.exc.NoSuchModuleError:
        engine = None
    if engine is None or engine.dialect.is_async:
        raise ConfigurationError(
            f"QUEUE_DATABASE_URL is wrong: the queue cannot use the driver of {url.drivername}. "
            f"Start the URL with {backend}://."
        )
    return engine
