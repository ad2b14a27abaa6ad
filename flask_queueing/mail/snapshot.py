"""From a message to plain, checked data that can be stored in a job, and back."""

import codecs
import re
from collections.abc import Callable
from typing import Any

import flask_mail

from .addresses import read_address
from .message import AnyAddress, Message
from .text import one_line, plain

_HEADER_NAME = re.compile("[!-9;-~]+")
_ADDRESS_LISTS = ("recipients", "cc", "bcc")


def take_snapshot(message: object) -> dict[str, Any]:
    """Raises a ValueError that names whatever could not be sent."""
    if not isinstance(message, flask_mail.Message):
        raise ValueError(f"it is a {type(message).__name__}. Pass a flask_mail.Message")
    _refuse_own_rendering(type(message))
    if not message.sender:
        raise ValueError("it has no sender. Give it one, or set MAIL_DEFAULT_SENDER")
    if not (message.recipients or message.cc or message.bcc):
        raise ValueError("it has no recipient. Add one")
    if not isinstance(message.date, int | float | None):
        raise ValueError("its date is not a number. Pass a timestamp, as time.time() gives")
    snapshot = {
        "subject": one_line(message.subject or "", "the subject"),
        "sender": _address(message.sender),
        **{name: _addresses(getattr(message, name)) for name in _ADDRESS_LISTS},
        "reply_to": _unless_empty(_address, message.reply_to),
        "message_id": one_line(message.msgId, "the Message-ID"),
        "date": message.date,
        "charset": _unless_empty(_charset, message.charset),
        "extra_headers": _headers(message.extra_headers),
        "mail_options": [one_line(each, "an SMTP option") for each in message.mail_options],
        "rcpt_options": [one_line(each, "an SMTP option") for each in message.rcpt_options],
        "body": _unless_empty(plain, message.body),
        "alts": {one_line(kind, "a type"): plain(text) for kind, text in message.alts.items()},
        "attachments": [_attachment(each) for each in message.attachments],
    }
    return {name: value for name, value in snapshot.items() if value}


def restore(snapshot: dict[str, Any]) -> Message:
    fields = dict(snapshot)
    message_id = fields.pop("message_id", None)
    for name in fields.keys() & _ADDRESS_LISTS:
        fields[name] = [_restore_address(each) for each in fields[name]]
    for name in fields.keys() & {"sender", "reply_to"}:
        fields[name] = _restore_address(fields[name])
    attachments = [flask_mail.Attachment(**each) for each in fields.pop("attachments", [])]
    message = Message(**fields, attachments=attachments)
    message.msgId = message_id or message.msgId
    return message


def _refuse_own_rendering(cls: type) -> None:
    """Only the fields travel, so a subclass that signs its mail would send it unsigned."""
    for method in "as_bytes", "_message":
        if getattr(cls, method) is not getattr(flask_mail.Message, method):
            raise ValueError(
                f"{cls.__name__} overrides {method}(), which would not be called. "
                "Send it with Flask-Mail, from a job of your own"
            )


def _unless_empty(read: Callable[[Any], Any], value: object) -> Any:
    return read(value) if value else None


def _address(given: object) -> str | list[str]:
    """An address keeps its form, so that a test can compare it with what it gave."""
    address = read_address(given)
    return list(address) if isinstance(given, tuple | list) else one_line(given, "an address")


def _restore_address(stored: str | list[str]) -> AnyAddress:
    return stored if isinstance(stored, str) else (stored[0], stored[1])


def _addresses(given: Any) -> list[str | list[str]]:
    return [_address(each) for each in ([given] if isinstance(given, str) else given or [])]


def _charset(given: object) -> str:
    name = one_line(given, "the charset")
    try:
        codecs.lookup(name)
    except LookupError:
        raise ValueError(f"the charset {name!r} is unknown. Leave it out to use UTF-8") from None
    return name


def _headers(given: Any) -> dict[str, str]:
    headers = {}
    for name, value in dict(given or {}).items():
        if not _HEADER_NAME.fullmatch(name := plain(name)):
            raise ValueError(f"{name!r} is not a header's name. Use letters, digits and dashes")
        headers[name] = one_line(value, f"the header {name}")
    return headers


def _attachment(attachment: flask_mail.Attachment) -> dict[str, Any]:
    data: object = attachment.data
    if not isinstance(data, str | bytes | bytearray | memoryview):
        raise ValueError(f"an attachment's data is a {type(data).__name__}. Pass its bytes")
    content_type = one_line(attachment.content_type, "an attachment's type")
    if "/" not in content_type:
        raise ValueError(f"{content_type!r} is not a content type. Write it as in application/pdf")
    return {
        "filename": one_line(attachment.filename or "", "a file name") or None,
        "content_type": content_type,
        "disposition": one_line(attachment.disposition, "an attachment's disposition"),
        "headers": _headers(attachment.headers),
        "data": plain(data) if isinstance(data, str) else bytes(data),
    }
