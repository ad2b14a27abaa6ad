"""Every error is shown on a page of the shop's own."""

from flask import Flask, render_template
from flask.typing import ResponseReturnValue
from flask_wtf.csrf import CSRFError
from werkzeug.datastructures import WWWAuthenticate
from werkzeug.exceptions import Forbidden, HTTPException, SecurityError, Unauthorized


def show_error(error: HTTPException) -> ResponseReturnValue:
    if isinstance(error, SecurityError):
        return error  # The host name is not trusted, so no link can be made from it.
    page = render_template("error.html", title=error.name, explanation=error.description)
    return page, error.code or 500, error.get_headers()


def explain_expired_form(error: CSRFError) -> ResponseReturnValue:
    explanation = "Nothing was done. Load the page again and repeat it. It needs cookies."
    return render_template(
        "error.html", title="That page had expired", explanation=explanation
    ), 400


def ask_for_the_password(error: Forbidden) -> ResponseReturnValue:
    challenge = WWWAuthenticate("basic", {"realm": "Back office", "charset": "UTF-8"})
    explanation = "This page is for staff. Give the password in OFFICE_PASSWORD, with any name."
    return show_error(Unauthorized(explanation, www_authenticate=challenge))


def init_app(app: Flask) -> None:
    app.register_error_handler(HTTPException, show_error)
    app.register_error_handler(CSRFError, explain_expired_form)
    app.register_error_handler(Forbidden, ask_for_the_password)
