"""Carrying Flask-Babel's locale and time zone into jobs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta, tzinfo
from importlib.util import find_spec
from typing import Any

from flask import current_app, g

from ..errors import ConfigurationError
from .carriers import Carrier
from .current_user import is_loading_user

_STATE = "_flask_babel"  # Flask-Babel keeps its choices under this name in `g`.


def locale_carrier() -> Carrier:
    if find_spec("flask_babel") is None:
        raise ConfigurationError("queue.carry_locale() needs Flask-Babel. Install it.")
    return Carrier(_capture, _restore)


def _capture() -> list[Any]:
    """This leaves Flask-Babel's choices open, because the request may yet log someone in."""
    from babel import Locale

    if (babel := current_app.extensions.get("babel")) is None:
        raise ConfigurationError("queue.carry_locale() needs Babel(app), or its init_app(app).")
    state = g.get(_STATE)
    locale = getattr(state, "babel_locale", None) or _select(babel.locale_selector, Locale.parse)
    zone = getattr(state, "babel_tzinfo", None) or _select(babel.timezone_selector, _zone)
    return [str(locale or babel.default_locale), _stored_zone(zone or babel.default_timezone)]


def _select(selector: Callable[[], Any] | None, parse: Callable[[Any], Any]) -> Any:
    """None stands for the app's default."""
    if selector is None or is_loading_user():
        return None
    with suppress(Exception):  # Most selectors need a request, which a schedule does not have.
        return parse(selector())
    return None


@contextmanager
def _restore(stored: list[Any]) -> Iterator[None]:
    from flask_babel import force_locale  # type: ignore[import-untyped]

    locale, zone = stored
    with force_locale(locale):
        getattr(g, _STATE).babel_tzinfo = _zone(zone)
        yield


def _stored_zone(zone: str | tzinfo) -> str | int:
    """A zone's name or, if it has none, its offset in minutes."""
    if isinstance(zone, str):
        return zone
    name: str | None = getattr(zone, "zone", None) or getattr(zone, "key", None)
    return name or (datetime.now(zone).utcoffset() or timedelta()) // timedelta(minutes=1)


def _zone(given: str | int | tzinfo | None) -> Any:
    # Flask-Babel depends on pytz, and calls methods that only its zones have.
    import pytz  # type: ignore[import-untyped]

    if isinstance(given, int):
        return pytz.FixedOffset(given)
    return pytz.timezone(given) if isinstance(given, str) else given
