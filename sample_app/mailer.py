"""Mail to customers, with the parts of Flask-Mail mended that matter to a job."""

import smtplib
import ssl
from contextlib import closing, suppress
from email import charset, policy
from email.utils import formataddr, make_msgid
from functools import partial

import flask_mail
from flask import current_app, render_template

from .catalogue import SELLER
from .models import Order

DOMAIN = SELLER.email.partition("@")[2]

# Flask-Mail turns body encoding off, so a long line of Persian would pass SMTP's line limit.
charset.add_charset("utf-8", charset.SHORTEST, charset.QP, "utf-8")
# Every Message() would look up this machine's name, which can stall on DNS.
flask_mail.make_msgid = partial(make_msgid, domain=DOMAIN)  # type: ignore[attr-defined]


def mail_customer(order: Order, kind: str, subject: str, pdf: bytes | None = None) -> None:
    message = Message(
        subject,
        sender=formataddr((SELLER.name, SELLER.email)),  # A tuple would be cut at the comma.
        recipients=[(order.name, order.email)],  # Only one, so a refusal always raises.
        body=render_template(f"mail/{kind}.txt", order=order),
    )
    # The same on every attempt, so that a mailbox can tell a repeat from a new mail.
    message.msgId = f"<{kind}.{order.fingerprint[:24]}@{DOMAIN}>"
    if pdf is not None:
        message.attach(f"invoice-{order.number}.pdf", "application/pdf", pdf)

    with Connection(current_app.extensions["mail"]) as connection:
        connection.send(message)


class Message(flask_mail.Message):
    def as_bytes(self) -> bytes:
        """Refolding a long To header can turn "Lee, Ann <x@y>" in a name into more addresses."""
        return self._message().as_bytes(policy=policy.SMTP.clone(refold_source="none"))


class Connection(flask_mail.Connection):
    def configure_host(self) -> smtplib.SMTP:
        """Add a timeout, and check the server's certificate."""
        mail, timeout = self.mail, current_app.config["MAIL_TIMEOUT"]
        host: smtplib.SMTP
        if mail.use_ssl:
            context = ssl.create_default_context()
            host = smtplib.SMTP_SSL(
                mail.server, mail.port, DOMAIN, timeout=timeout, context=context
            )
        else:
            host = smtplib.SMTP(mail.server, mail.port, DOMAIN, timeout=timeout)
        try:
            if mail.use_tls:
                host.starttls(context=ssl.create_default_context())
            if mail.username:
                host.login(mail.username, mail.password)
        except OSError:
            host.close()
            raise
        return host

    def __exit__(self, *exc_info: object) -> None:
        """The mail is accepted before QUIT. To raise now would have the job send it again."""
        if self.host is not None:
            with closing(self.host), suppress(OSError):
                self.host.quit()
