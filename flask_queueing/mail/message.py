"""A Flask-Mail message that never waits for DNS."""

from collections.abc import Iterable
from email.utils import make_msgid
from typing import Any

import flask_mail
from flask import current_app

from .addresses import read_address

AnyAddress = str | tuple[str, str]


class Message(flask_mail.Message):
    """Takes the same arguments as Flask-Mail's `Message`.

    That one asks DNS for this machine's name to make its Message-ID, which can stall for seconds.
    This one uses the sender's domain, and so it cannot call its base's constructor.
    """

    def __init__(
        self,
        subject: str = "",
        recipients: list[AnyAddress] | None = None,
        body: str | None = None,
        html: str | None = None,
        alts: dict[str, str] | Iterable[tuple[str, str]] | None = None,
        sender: AnyAddress | None = None,
        cc: list[AnyAddress] | None = None,
        bcc: list[AnyAddress] | None = None,
        attachments: list[flask_mail.Attachment] | None = None,
        reply_to: AnyAddress | None = None,
        date: float | None = None,
        charset: str | None = None,
        extra_headers: dict[str, str] | None = None,
        mail_options: list[str] | None = None,
        rcpt_options: list[str] | None = None,
    ) -> None:
        self.subject, self.date, self.extra_headers = subject, date, extra_headers
        self.sender, self.reply_to = sender or _default_sender(), reply_to
        self.recipients, self.cc, self.bcc = recipients or [], cc or [], bcc or []
        self.body, self.alts, self.charset = body, dict(alts or {}), charset
        if html is not None:
            self.html = html
        self.attachments = attachments or []
        self.mail_options, self.rcpt_options = mail_options or [], rcpt_options or []
        domain = read_address(self.sender).domain if self.sender else "localhost"
        self.msgId = make_msgid(domain=domain)

    def __repr__(self) -> str:
        return f"<Message {self.subject!r} to {self.recipients}>"


def _default_sender() -> Any:
    mail = current_app.extensions.get("mail")
    return mail.default_sender if mail else None
