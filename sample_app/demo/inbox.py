"""What left the shop: the mails that the SMTP server holds, and the calls to accounting."""

from dataclasses import dataclass
from datetime import UTC, datetime
from email import message_from_bytes, policy
from email.message import EmailMessage
from functools import lru_cache
from io import BytesIO
from pathlib import Path

from flask import Blueprint, abort, render_template, send_file
from flask.typing import ResponseReturnValue

from .accounting import latest_sales
from .panel import controls

blueprint = Blueprint("inbox", __name__)


@dataclass(frozen=True)
class Mail:
    number: int
    message: EmailMessage

    @property
    def received_at(self) -> datetime:
        return datetime.fromtimestamp(self.number / 1e9, UTC)

    @property
    def attachment(self) -> EmailMessage | None:
        return next(self.message.iter_attachments(), None)


@lru_cache(maxsize=100)
def read(path: Path) -> Mail:
    return Mail(int(path.stem), message_from_bytes(path.read_bytes(), policy=policy.default))


def find_mail(number: int) -> Mail:
    paths = {int(path.stem): path for path in controls().mail_server.mails()}
    return read(paths.get(number) or abort(404))


@blueprint.get("/")
def overview() -> ResponseReturnValue:
    mails = [read(path) for path in controls().mail_server.mails()[:50]]
    originals = {mail.message["Message-ID"]: mail for mail in mails}
    return render_template(
        "demo/inbox.html", mails=mails, originals=originals, sales=latest_sales()
    )


@blueprint.get("/<int:number>")
def show_mail(number: int) -> ResponseReturnValue:
    return render_template("demo/mail.html", mail=find_mail(number))


@blueprint.get("/<int:number>/attachment.pdf")
def download_attachment(number: int) -> ResponseReturnValue:
    part = find_mail(number).attachment or abort(404)
    return send_file(BytesIO(part.get_content()), download_name=part.get_filename())
