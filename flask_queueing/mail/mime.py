"""Writing a checked message as the bytes that go to the server.

Flask-Mail's own writer leaves long lines as they are, which servers refuse. It also lets Python
refold the headers, which can turn a long name with a comma in it into several addresses.
"""

import base64
import quopri
import re
import secrets
import unicodedata
import urllib.parse
from collections.abc import Iterable
from email.header import Header
from email.utils import encode_rfc2231, formatdate, quote
from typing import NamedTuple

from flask_mail import Attachment

from ..support.chunks import chunks
from .addresses import read_address
from .message import AnyAddress, Message

_LONGEST_WORD = 900  # SMTP's lines hold 998 characters.
_UNFOLDABLE = re.compile(rf"\S{{{_LONGEST_WORD}}}")
_LINE_END = re.compile(r"\r\n?")


class _Part(NamedTuple):
    """A message, or one part of it. Its lines end in a bare line feed until it is sent."""

    headers: dict[str, str]
    content: bytes

    def write(self) -> bytes:
        # An address that is not ASCII is the only thing that a header has in plain UTF-8.
        lines = [f"{name}: {value}\n" for name, value in self.headers.items() if value]
        return "".join(lines).encode() + b"\n" + self.content


def write_message(message: Message, *, ascii_file_names: bool) -> bytes:
    charset = message.charset or "utf-8"
    content = _text(message.body or "", "plain", charset)
    if message.alts:
        others = [_text(text, kind, charset) for kind, text in message.alts.items()]
        content = _multipart("alternative", [content, *others])
    if message.attachments:
        files = [_file(each, ascii_file_names) for each in message.attachments]
        content = _multipart("mixed", [content, *files])
    headers = {
        "From": _addresses([message.sender], charset),
        "To": _addresses(message.recipients, charset),
        "Cc": _addresses(message.cc, charset),
        "Reply-To": _addresses([message.reply_to] if message.reply_to else [], charset),
        "Subject": _fold("Subject", message.subject, charset),
        "Date": formatdate(message.date, localtime=True),
        "Message-ID": message.msgId,
        "MIME-Version": "1.0",
    }
    headers = _with_extra(headers, message.extra_headers or {}, charset) | content.headers
    return _Part(headers, content.content).write().replace(b"\n", b"\r\n")


def _with_extra(headers: dict[str, str], extra: dict[str, str], charset: str) -> dict[str, str]:
    """An extra header takes the place of ours, because servers refuse a mail that has both."""
    taken = {name.lower() for name in extra}
    kept = {name: value for name, value in headers.items() if name.lower() not in taken}
    return kept | {name: _fold(name, value, charset) for name, value in extra.items()}


def _fold(header: str, text: str, charset: str) -> str:
    if text.isascii() and not _UNFOLDABLE.search(text):
        return Header(text, header_name=header).encode(maxlinelen=998 if " " not in text else 78)
    return Header(text, _charset_for(text, charset), header_name=header).encode(maxlinelen=76)


def _charset_for(text: str, wanted: str) -> str:
    """The wanted charset if it can hold the text, and otherwise UTF-8."""
    try:
        text.encode(wanted)
    except UnicodeEncodeError:
        return "utf-8"
    return wanted if "\n".encode(wanted) == b"\n" else "utf-8"  # UTF-16 has other line ends.


def _addresses(given: Iterable[AnyAddress], charset: str) -> str:
    written = []
    for name, mailbox in dict.fromkeys(map(read_address, given)):
        if not name:
            written.append(mailbox)
        elif name.isascii():
            written.append(f'"{quote(name)}" <{mailbox}>')
        else:
            written.append(f"{_fold('Reply-To', name, charset)}\n <{mailbox}>")
    return ",\n ".join(written)


def _text(text: str, kind: str, charset: str) -> _Part:
    charset = _charset_for(text, charset)
    headers = {
        "Content-Type": f'text/{kind.removeprefix("text/")}; charset="{charset}"',
        "Content-Transfer-Encoding": "quoted-printable",
    }
    return _Part(headers, quopri.encodestring(_LINE_END.sub("\n", text).encode(charset)))


def _file(attachment: Attachment, ascii_name: bool) -> _Part:
    data, content_type = attachment.data, attachment.content_type
    if isinstance(data, str):
        named = re.search(r'charset="?([\w-]+)', content_type, re.IGNORECASE)
        data = data.encode(named[1] if named else "utf-8")
        content_type += "" if named else '; charset="utf-8"'
    disposition = attachment.disposition
    if attachment.filename:
        disposition += f";\n {_file_name(attachment.filename, ascii_name)}"
    encoding, content = "base64", base64.encodebytes(data)
    # Mail programs do not look for a message inside base64, which MIME forbids there.
    if content_type.lower().startswith("message/") and _fits_smtp(data):
        encoding, content = "7bit", b"".join(line + b"\n" for line in data.splitlines())
    headers = {
        "Content-Type": content_type,
        "Content-Disposition": disposition,
        "Content-Transfer-Encoding": encoding,
    }
    return _Part(_with_extra(headers, attachment.headers, "utf-8"), content)


def _fits_smtp(data: bytes) -> bool:
    has_short_lines = all(len(line) < _LONGEST_WORD for line in data.splitlines())
    return has_short_lines and data.isascii() and b"\0" not in data


def _file_name(name: str, as_ascii: bool) -> str:
    if as_ascii:
        letters = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
        name = " ".join(letters.split())
    whole = f'filename="{quote(name)}"'
    if not name.isascii():
        whole = f"filename*={encode_rfc2231(name, 'utf-8')}"
    if len(whole) < _LONGEST_WORD:
        return whole
    pieces = [urllib.parse.quote("".join(letters), safe="") for letters in chunks(name, 20)]
    pieces[0] = f"utf-8''{pieces[0]}"
    return ";\n ".join(f"filename*{number}*={piece}" for number, piece in enumerate(pieces))


def _multipart(kind: str, parts: list[_Part]) -> _Part:
    boundary = f"=_{secrets.token_hex(12)}"  # Neither of our two encodings ever writes "=_".
    line = f"--{boundary}".encode()
    content = b"".join(b"%s\n%s\n" % (line, part.write()) for part in parts) + line + b"--\n"
    return _Part({"Content-Type": f'multipart/{kind};\n boundary="{boundary}"'}, content)
