"""Serving the shop under the path in SHOP_URL, as in https://example.com/tea."""

from collections.abc import Iterable
from wsgiref.types import StartResponse, WSGIEnvironment

from flask import Flask


def init_app(app: Flask) -> None:
    """Some proxies pass the path on and others remove it, so the shop answers to both."""
    # WSGI spells a path's UTF-8 bytes as Latin-1.
    prefix = app.config["APPLICATION_ROOT"].rstrip("/").encode().decode("latin-1")
    serve = app.wsgi_app

    def serve_under_prefix(environ: WSGIEnvironment, respond: StartResponse) -> Iterable[bytes]:
        path = environ.get("SCRIPT_NAME", "") + environ.get("PATH_INFO", "")
        if f"{path}/".startswith(f"{prefix}/"):
            path = path.removeprefix(prefix)
        return serve(environ | {"SCRIPT_NAME": prefix, "PATH_INFO": path or "/"}, respond)

    if prefix:
        app.wsgi_app = serve_under_prefix  # type: ignore[method-assign, assignment]
