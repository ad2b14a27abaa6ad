"""Answering a button: do its action, and go back to the page that it was on."""

import re
from urllib.parse import urlencode

from flask import abort, redirect, request
from flask.typing import ResponseReturnValue

from . import guard
from .actions import ACTIONS, Press
from .notices import Notice
from .visit import Visit

_LOCAL_ADDRESS = re.compile(r"/(?![/\\])[!-~]*")


def act(visit: Visit) -> ResponseReturnValue:
    if request.method != "POST":  # A reload or a login page has sent the browser here.
        return redirect(visit.link("overview"))
    if guard.is_forged():
        return refuse_form(visit)
    name, target = visit.path["action"], visit.text("target")
    if name not in ACTIONS:
        abort(404)
    if not target:
        abort(400, "The form names nothing to act on.")
    shown_at = request.form.get("shown_at", 0.0, type=float)
    press = Press(target, visit.text("job_class"), shown_at, visit.number("shown"))
    notice = ACTIONS[name](visit.admin, press)
    back = _page_of_form(visit)
    if notice.did == "asked-to-stop":
        back = visit.link("job", job_id=target, seen=int(visit.now))
    elif name == "delete" and back.partition("?")[0] == visit.link("job", job_id=target):
        back = visit.link("jobs", state="failed")
    return _show(notice, back)


def refuse_form(visit: Visit) -> ResponseReturnValue:
    """The page comes back with fresh tokens, so its button works the next time."""
    return _show(Notice("stale-form"), _page_of_form(visit))


def _page_of_form(visit: Visit) -> str:
    home, back = visit.link("overview"), visit.text("back")
    return back if back.startswith(home) and _LOCAL_ADDRESS.fullmatch(back) else home


def _show(notice: Notice, address: str) -> ResponseReturnValue:
    return redirect(f"{address}{'&' if '?' in address else '?'}{urlencode(notice._asdict())}", 303)
