"""Handing a message to the mail server that Flask-Mail's settings name."""

import base64
import smtplib
import ssl
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache
from typing import Any

import flask_mail
from flask import current_app

from ..errors import ConfigurationError, JobFailed, checked
from ..signals import emit
from ..support import units
from .addresses import read_address
from .message import Message
from .mime import write_message
from .snapshot import restore, take_snapshot

_DEFAULT_TIMEOUT = 30
_LOGGED_IN = 235

Refusals = dict[str, tuple[int, bytes]]  # the server's answer, by recipient


class MailRefused(JobFailed):
    """Sending this mail again would not help, or would reach some of its recipients twice."""


def send_now(message: flask_mail.Message) -> None:
    """Send a message from a job of your own. Any error but `MailRefused` is worth a retry."""
    message = restore(checked(MailRefused, "The mail", take_snapshot, message))
    everyone = recipients_of(message)
    if refusals := deliver(message, everyone):
        reached = ", ".join(each for each in everyone if each not in refusals)
        raise MailRefused(f"{_describe(refusals)} It took the mail for {reached}.")


def recipients_of(message: Message) -> list[str]:
    everyone = [*message.recipients, *message.cc, *message.bcc]
    return list(dict.fromkeys(read_address(each).mailbox for each in everyone))


def deliver(message: Message, recipients: list[str]) -> Refusals:
    """Send to these recipients, and return those who were refused. It raises if all were."""
    app = current_app._get_current_object()  # type: ignore[attr-defined]  # noqa: SLF001
    if (mail := app.extensions.get("mail")) is None:
        raise ConfigurationError(
            "This app has no Flask-Mail. Call Mail(app) or mail.init_app(app)."
        )
    refusals: Refusals = {}
    # Flask-Mail reads these settings only once, so it really sends if a test sets them later.
    if not (mail.suppress or app.config.get("MAIL_SUPPRESS_SEND", app.testing)):
        with _naming_permanent_refusals():
            refusals = _send(mail, message, recipients)
    # The mail has left, so a receiver that raises must not make the job send it again.
    emit(flask_mail.email_dispatched, app, message=message)
    return refusals


def _send(mail: Any, message: Message, recipients: list[str]) -> Refusals:
    sender = read_address(message.sender)
    content = write_message(message, ascii_file_names=mail.ascii_attachments)
    options = message.mail_options
    if not content.isascii() or not "".join(recipients).isascii():
        options = list(dict.fromkeys([*options, "SMTPUTF8"]))
    with _connection(mail, greeting=sender.domain) as server:
        if "SMTPUTF8" in options and not server.has_extn("SMTPUTF8"):
            raise MailRefused("An address is not ASCII, and the mail server lacks SMTPUTF8.")
        return server.sendmail(sender.mailbox, recipients, content, options, message.rcpt_options)


@contextmanager
def _connection(mail: Any, greeting: str) -> Iterator[smtplib.SMTP]:
    """Without a name to greet the server with, smtplib would ask DNS for this machine's."""
    setting = current_app.config.get("MAIL_TIMEOUT") or _DEFAULT_TIMEOUT
    timeout = checked(ConfigurationError, "MAIL_TIMEOUT", units.positive_seconds, setting)
    server: smtplib.SMTP
    if mail.use_ssl:
        server = smtplib.SMTP_SSL(mail.server, mail.port, greeting, timeout=timeout, context=_tls())
    else:
        server = smtplib.SMTP(mail.server, mail.port, greeting, timeout=timeout)
    with closing(server):
        if mail.use_tls and not mail.use_ssl:
            server.starttls(context=_tls())
        server.ehlo_or_helo_if_needed()
        if mail.username and mail.password:
            _log_in(server, mail.username, mail.password)
        yield server
        # The server has the mail by now. If a dropped QUIT raised, a retry would send it twice.
        with suppress(OSError):
            server.quit()


def _tls() -> ssl.SSLContext:
    return _tls_trusting(ssl.get_default_verify_paths())


@cache
def _tls_trusting(paths: ssl.DefaultVerifyPaths) -> ssl.SSLContext:
    """Loading the trusted certificates costs many times as much as a mail, so it is done once."""
    return ssl.create_default_context()


def _log_in(server: smtplib.SMTP, username: str, password: str) -> None:
    if (username + password).isascii():
        server.login(username, password)
        return
    # smtplib can only send ASCII, though the PLAIN mechanism is defined in UTF-8.
    credentials = base64.b64encode(f"\0{username}\0{password}".encode()).decode()
    code, answer = server.docmd("AUTH", f"PLAIN {credentials}")
    if code != _LOGGED_IN:
        raise smtplib.SMTPAuthenticationError(code, answer)


@contextmanager
def _naming_permanent_refusals() -> Iterator[None]:
    """In SMTP, a code from 500 up means "never", and one below means "not now"."""
    try:
        yield
    except smtplib.SMTPRecipientsRefused as error:
        if all(code >= 500 for code, _ in error.recipients.values()):
            raise MailRefused(_describe(error.recipients)) from error
        raise
    except smtplib.SMTPAuthenticationError as error:
        if error.smtp_code >= 500:
            answer = _answer(error.smtp_code, error.smtp_error)
            fix = "Check MAIL_USERNAME and MAIL_PASSWORD."
            raise MailRefused(f"The mail server refused the login ({answer}). {fix}") from error
        raise
    except smtplib.SMTPResponseException as error:
        if error.smtp_code >= 500:
            answer = _answer(error.smtp_code, error.smtp_error)
            raise MailRefused(f"The mail server refused the mail ({answer}).") from error
        raise
    except smtplib.SMTPNotSupportedError as error:
        raise MailRefused(f"{error} Check MAIL_PORT, MAIL_USE_TLS and MAIL_USE_SSL.") from error


def _describe(refusals: Refusals) -> str:
    each = [f"{recipient} ({_answer(*answer)})" for recipient, answer in refusals.items()]
    return f"The mail server refused {', '.join(each)}."


def _answer(code: int, text: bytes | str) -> str:
    words = text.decode(errors="replace") if isinstance(text, bytes) else text
    return " ".join([str(code), *words.split()])
