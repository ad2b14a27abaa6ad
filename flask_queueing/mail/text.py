"""Turning the values of a message into plain strings."""

import re

from flask_mail import force_text

_FOLD = re.compile(r"\r\n(?=[ \t])")
# These are the control characters except the tab, and all else that Python takes for a line break.
_BREAK = re.compile("[\x00-\x08\x0a-\x1f\x7f\x85\u2028\u2029]")


def plain(value: object) -> str:
    """Markup and bytes become a string, and a lazy translation does so in the current locale."""
    return str(force_text(value))


def one_line(value: object, what: str) -> str:
    """Text for a header or an SMTP command, where a line break would begin another one."""
    text = _FOLD.sub("", plain(value)).strip()
    if _BREAK.search(text):
        raise ValueError(f"{what} has a line break or a control character in it. Remove that")
    return text
