"""The shop's settings. The queue reads its own, such as QUEUE_CONNECTION, by itself."""

import os
from typing import Any
from urllib.parse import urlsplit

import msgspec


class Settings(msgspec.Struct):
    """Each comes from the environment variable of the same name."""

    SECRET_KEY: str = ""
    SHOP_URL: str = "http://localhost:5000"
    DATABASE_URL: str = "sqlite:///shop.db"
    OFFICE_PASSWORD: str = ""  # Without one, the back office and the dashboard stay closed.
    ACCOUNTING_URL: str = ""  # Without one, accounting is not called.
    MAIL_SERVER: str = "127.0.0.1"
    MAIL_PORT: int = 25
    MAIL_USE_TLS: bool = False
    MAIL_USE_SSL: bool = False
    MAIL_USERNAME: str = ""
    MAIL_PASSWORD: str = ""
    MAIL_TIMEOUT: float = 10


def read_settings(overrides: dict[str, Any]) -> dict[str, Any]:
    try:
        settings = msgspec.convert({**os.environ, **overrides}, Settings, strict=False)
    except msgspec.ValidationError as error:
        raise SystemExit(f"A setting is wrong: {error}") from None
    if not settings.SECRET_KEY.strip():
        raise SystemExit("Set SECRET_KEY to a long random string, or try scripts/demo.")

    url = urlsplit(settings.SHOP_URL.strip())
    if url.scheme not in ("http", "https") or not url.netloc:
        raise SystemExit("Set SHOP_URL to the shop's full address, such as https://shop.example.")

    return {
        **overrides,
        **msgspec.structs.asdict(settings),
        "SQLALCHEMY_DATABASE_URI": settings.DATABASE_URL,
        # A job has no request, so the links in its mail come from these two.
        "SERVER_NAME": url.netloc,
        "PREFERRED_URL_SCHEME": url.scheme,
        "SESSION_COOKIE_SAMESITE": "Lax",
        "WTF_CSRF_TIME_LIMIT": None,
    }
