"""The mails that customers get."""

from flask import render_template

from flask_queueing import current_job
from flask_queueing.mail import MailRefused, Message, send_now

from .catalogue import SELLER
from .models import Order

DOMAIN = SELLER.email.partition("@")[2]


def write_mail(order: Order, kind: str, subject: str) -> Message:
    message = Message(
        subject,
        sender=(SELLER.name, SELLER.email),
        recipients=[(order.name, order.email)],
        body=render_template(f"mail/{kind}.txt", order=order),
    )
    # The same on every attempt, so that a mailbox can tell a repeat from a new mail.
    message.msgId = f"<{kind}.{order.fingerprint[:24]}@{DOMAIN}>"
    return message


def mail_customer(order: Order, kind: str, subject: str, pdf: bytes | None = None) -> None:
    """Send it now, from the job that is running."""
    message = write_mail(order, kind, subject)
    if pdf is not None:
        message.attach(f"invoice-{order.number}.pdf", "application/pdf", pdf)
    try:
        send_now(message)
    except MailRefused as refusal:
        current_job().fail(refusal)  # More tries would get the same answer.
