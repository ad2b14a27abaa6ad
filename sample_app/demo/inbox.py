"""What left the shop: the mails that the SMTP server holds, and the calls to accounting."""

from dataclasses import dataclass
from datetime import UTC, datetime
from email import message_from_bytes, policy
from email.header import decode_header, make_header
from email.message import EmailMessage
from email.parser import BytesHeaderParser
from email.utils import parseaddr
from functools import cache, lru_cache
from io import BytesIO
from pathlib import Path

from flask import Blueprint, abort, render_template, send_file
from flask.typing import ResponseReturnValue

from ..paging import page_of_list
from .accounting import latest_sales
from .panel import controls

blueprint = Blueprint("inbox", __name__)


@dataclass(frozen=True)
class Mail:
    """A mail as it arrived. Its number is the time of that, in nanoseconds."""

    number: int
    message: EmailMessage

    @property
    def received_at(self) -> datetime:
        return datetime.fromtimestamp(self.number / 1e9, UTC)

    @property
    def attachment(self) -> EmailMessage | None:
        return next(self.message.iter_attachments(), None)

    def address(self, header: str) -> tuple[str, str]:
        """The name and the mailbox. `message[header]` would put spaces inside a long name."""
        raw = dict(self.message.raw_items())[header]
        name, mailbox = parseaddr(" ".join(raw.split()))
        return str(make_header(decode_header(name))), mailbox


@lru_cache(maxsize=100)
def read(path: Path) -> Mail:
    return Mail(int(path.stem), message_from_bytes(path.read_bytes(), policy=policy.default))


@cache
def message_id_of(path: Path) -> str:
    return str(BytesHeaderParser().parsebytes(path.read_bytes())["Message-ID"])


def find_mail(number: int) -> Mail:
    paths = {int(path.stem): path for path in controls().mail_server.mails()}
    return read(paths.get(number) or abort(404))


@blueprint.get("/")
def overview() -> ResponseReturnValue:
    paths = controls().mail_server.mails()
    page = page_of_list("mails", paths, size=20)
    # The newest come first, so the earliest mail with each Message-ID is the one that stays.
    originals = {message_id_of(path): path for path in paths}
    mails = [(read(path), originals[message_id_of(path)] != path) for path in page.rows]
    return render_template("demo/inbox.html", page=page, mails=mails, sales=latest_sales())


@blueprint.get("/<int:number>")
def show_mail(number: int) -> ResponseReturnValue:
    return render_template("demo/mail.html", mail=find_mail(number))


@blueprint.get("/<int:number>/attachment.pdf")
def download_attachment(number: int) -> ResponseReturnValue:
    part = find_mail(number).attachment or abort(404)
    return send_file(BytesIO(part.get_content()), download_name=part.get_filename())
