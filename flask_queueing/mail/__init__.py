"""Queued mail for apps that use Flask-Mail. docs/mail.md describes it."""

from ..support.extras import needs_extra

with needs_extra("mail"):
    from .job import SendMail
    from .message import Message
    from .smtp import MailRefused, send_now

__all__ = ["MailRefused", "Message", "SendMail", "send_now"]
