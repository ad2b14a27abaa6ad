"""The shop's settings. The queue reads its own, such as QUEUE_CONNECTION, by itself.

Each comes from the environment variable of the same name, written as hosts and people write it.
"""

import os
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar
from urllib.parse import SplitResult, unquote, urlsplit

import sqlalchemy as sa

T = TypeVar("T")

# A host gives an address that names no driver, so these pick the ones that our extras install.
DRIVERS = {
    "postgres": "postgresql+psycopg",
    "postgresql": "postgresql+psycopg",
    "mysql": "mysql+pymysql",
    "mariadb": "mariadb+pymysql",
}
SWITCH = {
    **dict.fromkeys(["true", "yes", "on", "1"], True),
    **dict.fromkeys(["false", "no", "off", "0"], False),
}
PLAIN_PORT, STARTTLS_PORT, TLS_PORT = 25, 587, 465


class Environment:
    """The environment variables, with what `create_app` was given in their place."""

    def __init__(self, overrides: dict[str, Any]) -> None:
        self.values = {**os.environ, **overrides}

    def secret(self, name: str) -> str:
        """Only the line end is dropped, which a file leaves. A space may be part of a password."""
        return str(self.values.get(name) or "").rstrip("\r\n")

    def text(self, name: str) -> str:
        """`docker run --env-file` keeps the quotes that a shell would drop."""
        value = self.values.get(name)
        return "" if value is None else str(value).strip().strip("\"'").strip()

    def read(self, name: str, parse: Callable[[str], T], default: T, example: str) -> T:
        """An empty variable counts as one that is not set."""
        if not (text := self.text(name)):
            return default
        try:
            return parse(text)
        except (ValueError, KeyError, sa.exc.ArgumentError):
            refuse(f"{name} cannot be read. Write it as in {example}")


def read_settings(overrides: dict[str, Any]) -> dict[str, Any]:
    given = Environment(overrides)
    if not given.secret("SECRET_KEY").strip():
        refuse("Set SECRET_KEY to a long random string, or try scripts/demo.")
    shop = given.read("SHOP_URL", web_address, None, "https://shop.example")
    shop = shop or urlsplit("http://localhost:5000")
    accounting = given.read("ACCOUNTING_URL", web_address, None, "https://books.example/sales")
    database = given.read("DATABASE_URL", database_url, None, "postgres://user:pass@host/shop")
    return {
        **overrides,
        **mail_settings(given),
        "SECRET_KEY": given.secret("SECRET_KEY"),
        # Without a password, the back office and the dashboard stay closed.
        "OFFICE_PASSWORD": given.secret("OFFICE_PASSWORD"),
        # Without an address, accounting is not called.
        "ACCOUNTING_URL": accounting.geturl() if accounting else "",
        "SQLALCHEMY_DATABASE_URI": database or "sqlite:///shop.db",
        "SQLALCHEMY_ENGINE_OPTIONS": {"pool_pre_ping": True},
        # A job has no request, so the links in its mail come from these three.
        "PREFERRED_URL_SCHEME": shop.scheme,
        "SERVER_NAME": shop.netloc.rpartition("@")[2].lower(),
        "APPLICATION_ROOT": unquote(shop.path).rstrip("/") or "/",
        "SESSION_COOKIE_SAMESITE": "Lax",
        "WTF_CSRF_TIME_LIMIT": None,
    }


def mail_settings(given: Environment) -> dict[str, Any]:
    """The port and the kind of TLS go together, so each is worked out if only the other is set."""
    server = given.read("MAIL_SERVER", mail_server, urlsplit("//127.0.0.1"), "smtp.example:587")
    port = given.read("MAIL_PORT", port_number, server.port, "587")
    use_tls = given.read("MAIL_USE_TLS", switch, None, "true or false")
    use_ssl = given.read("MAIL_USE_SSL", switch, None, "true or false")
    if use_ssl is None:
        use_ssl = server.scheme == "smtps" or port == TLS_PORT
    if use_tls is None:
        use_tls = port == STARTTLS_PORT
    usual_port = STARTTLS_PORT if use_tls else PLAIN_PORT
    return {
        "MAIL_SERVER": server.hostname,
        "MAIL_PORT": port or (TLS_PORT if use_ssl else usual_port),
        "MAIL_USE_TLS": use_tls and not use_ssl,
        "MAIL_USE_SSL": use_ssl,
        "MAIL_USERNAME": given.text("MAIL_USERNAME") or unquote(server.username or ""),
        "MAIL_PASSWORD": given.secret("MAIL_PASSWORD") or unquote(server.password or ""),
        "MAIL_TIMEOUT": given.read("MAIL_TIMEOUT", seconds, 10.0, "10, for ten seconds"),
    }


def web_address(text: str) -> SplitResult:
    url = urlsplit(text)
    if url.scheme not in ("http", "https") or not url.hostname or url.port == 0 or " " in text:
        raise ValueError(text)
    return url


def mail_server(text: str) -> SplitResult:
    url = urlsplit(text if "://" in text else f"//{text}")
    if url.scheme not in ("", "smtp", "smtps") or not url.hostname or url.port == 0:
        raise ValueError(text)
    return url


def database_url(text: str) -> sa.URL:
    scheme, _, rest = text.partition("://")
    scheme = DRIVERS.get(scheme.lower(), scheme.lower())
    if not scheme.startswith("sqlite"):
        rest = rest.replace("@", "%40", max(rest.count("@") - 1, 0))  # A password may have one.
    url = sa.make_url(f"{scheme}://{rest}")
    try:
        url.get_dialect().import_dbapi()
    except ImportError as error:
        refuse(
            f"DATABASE_URL needs the package {error.name}. Install it, or flask-queueing with "
            "the extra [postgresql] or [mysql]."
        )
    return url


def port_number(text: str) -> int:
    if not 0 < int(text) < 65536:
        raise ValueError(text)
    return int(text)


def switch(text: str) -> bool:
    return SWITCH[text.lower()]


def seconds(text: str) -> float:
    value = float(text.lower().removesuffix("s"))
    if not 0 < value <= 3600:
        raise ValueError(text)
    return value


def refuse(problem: str) -> NoReturn:
    raise SystemExit(problem) from None
