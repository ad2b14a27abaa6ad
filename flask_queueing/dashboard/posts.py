"""Answering a button: do its action, and go back to the page that it was on."""

import re
from urllib.parse import urlencode

from flask import abort, redirect
from flask.typing import ResponseReturnValue

from .actions import ACTIONS
from .visit import Visit

_LOCAL_ADDRESS = re.compile(r"/(?![/\\])[!-~]*")


def act(visit: Visit) -> ResponseReturnValue:
    name, target = visit.path["action"], visit.text("target")
    if name not in ACTIONS:
        abort(404)
    if not target:
        abort(400, "The form names nothing to act on.")
    done = ACTIONS[name].run(visit.admin, target)
    home, back = visit.link("overview"), visit.text("back")
    if not (back.startswith(home) and _LOCAL_ADDRESS.fullmatch(back)):
        back = home
    if name == "delete" and back == visit.link("job", job_id=target):
        back = visit.link("jobs", state="failed")
    report = urlencode({"did": name, **done._asdict()})
    return redirect(f"{back}{'&' if '?' in back else '?'}{report}", 303)
