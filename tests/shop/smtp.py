import asyncio
from email import message_from_bytes, policy
from io import BytesIO

from aiosmtpd.controller import Controller
from pypdf import PdfReader

from tests.support import free_port


class SmtpServer:
    """A real SMTP server that keeps what it accepts. `options` go to aiosmtpd."""

    def __init__(self, **options):
        self.options = options
        self.port = free_port()
        self.mails = []
        self.hangs_up_before_quit = False

    @property
    def settings(self):
        """All that leads out of the shop, so that a developer's own settings never apply."""
        return {
            "MAIL_SERVER": "127.0.0.1",
            "MAIL_PORT": self.port,
            "MAIL_USE_TLS": False,
            "MAIL_USE_SSL": False,
            "MAIL_USERNAME": "",
            "ACCOUNTING_URL": "",
        }

    def start(self):
        self._controller = Controller(
            self, "127.0.0.1", self.port, server_hostname="test", ready_timeout=30, **self.options
        )
        self._controller.start()

    def stop(self):
        self._controller.stop()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    async def handle_DATA(self, server, session, envelope):
        mail = message_from_bytes(envelope.content, policy=policy.default)
        self.mails.append((envelope.rcpt_tos, mail))
        if self.hangs_up_before_quit:
            asyncio.get_running_loop().call_soon(server.transport.close)
        return "250 OK"

    def mails_to(self, address):
        return [mail for recipients, mail in self.mails if recipients == [address]]

    def invoices_to(self, address):
        return [mail for mail in self.mails_to(address) if mail.is_multipart()]


def pdf_of(mail):
    [attachment] = mail.iter_attachments()
    return attachment.get_content()


def pages_of(pdf):
    return [page.extract_text() for page in PdfReader(BytesIO(pdf)).pages]
