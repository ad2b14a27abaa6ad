"""Who may see the dashboard, and proof that a change came from one of its own pages."""

import re
import secrets
from collections.abc import Callable

from flask import abort, current_app, g, request
from werkzeug.wrappers import Response

from ..errors import ConfigurationError

# A cookie of its own and not the session, so that an app with no SECRET_KEY is protected too.
_TOKEN = "queue_csrf"
_WELL_FORMED = re.compile(r"[0-9a-f]{32}")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def admit(authorize: Callable[[], object]) -> Response | None:
    verdict = current_app.ensure_sync(authorize)()
    if isinstance(verdict, Response):
        return verdict
    if not verdict:
        abort(403)
    if verdict is not True:
        # An anonymous user, an uncalled method and ("Go away", 403) are all true values.
        raise ConfigurationError(
            f"authorize returned a {type(verdict).__name__}. Return True, False or a response."
        )
    return None


def is_forged() -> bool:
    # A sibling subdomain can plant a cookie, but cannot make a browser call it the same origin.
    if request.headers.get("Sec-Fetch-Site", "same-origin") != "same-origin":
        return True
    return not secrets.compare_digest(request.form.get(_TOKEN, "").encode(), _token().encode())


def form_tokens() -> dict[str, str]:
    """The hidden fields of a form. Flask-WTF's CSRFProtect checks every POST for its own."""
    tokens = {_TOKEN: _token()}
    if "csrf" in current_app.extensions:
        from flask_wtf.csrf import generate_csrf

        tokens[current_app.config["WTF_CSRF_FIELD_NAME"]] = generate_csrf()
    return tokens


def seal(response: Response) -> Response:
    for name, value in _HEADERS.items():
        response.headers.setdefault(name, value)
    if token := g.pop("_queue_new_token", None):
        response.set_cookie(_TOKEN, token, secure=request.is_secure, httponly=True, samesite="Lax")
    return response


def _token() -> str:
    if _WELL_FORMED.fullmatch(token := request.cookies.get(_TOKEN, "")):
        return token
    return str(g.setdefault("_queue_new_token", secrets.token_hex(16)))
