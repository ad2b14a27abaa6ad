"""Reading addresses in the forms that Flask-Mail takes."""

import re
from email.utils import parseaddr, unquote
from typing import NamedTuple

import idna

from .text import one_line

_WITH_NAME = re.compile(r"(?P<name>.*)<(?P<mailbox>[^<>]*)>")
_QUOTED = re.compile(r'"(?:[^"\\]|\\.)*"')
_MAILBOX = re.compile(r'(?P<local>"[^"]+"|[^\s@,;:<>()"]+)(?:@(?P<domain>[^\s@,;<>()"]+))?')


class Address(NamedTuple):
    """A sender or a recipient. To Flask-Mail it is an ordinary `(name, address)` pair."""

    name: str
    mailbox: str

    @property
    def domain(self) -> str:
        _, at, domain = self.mailbox.rpartition("@")
        return domain if at else "localhost"


def read_address(given: object) -> Address:
    """Take "ann@example.com", "Ann Lee <ann@example.com>" or ("Ann Lee", "ann@example.com")."""
    if isinstance(given, tuple | list) and len(given) == 2:
        name, mailbox = one_line(given[0] or "", "a name"), one_line(given[1] or "", "an address")
    else:
        name, mailbox = _split(one_line(given or "", "an address"))
    return Address(name, _checked_mailbox(mailbox))


def _split(text: str) -> tuple[str, str]:
    if found := _WITH_NAME.fullmatch(text):
        name, mailbox = found["name"].strip(), found["mailbox"].strip()
        if _QUOTED.fullmatch(name):
            return unquote(name), mailbox
        # A comma alone is part of the name: Flask-Mail joins a sender's pair without quotes.
        if not re.search("@.*[,;]", name):
            return name, mailbox
    elif text.endswith(")") and text.count("@") == 1:
        return parseaddr(text)  # the old form, "ann@example.com (Ann Lee)"
    return "", text


def _checked_mailbox(mailbox: str) -> str:
    found = _MAILBOX.fullmatch(mailbox)
    if found is None:
        raise ValueError(f"{mailbox!r} is not one address. Give each recipient its own list item")
    if found["domain"] is None or found["domain"].isascii():
        return mailbox
    try:
        return f"{found['local']}@{idna.encode(found['domain'], uts46=True).decode()}"
    except idna.IDNAError:
        raise ValueError(f"the domain of {mailbox!r} is not a valid name") from None
