from tests.shop.smtp import SmtpServer


class FussyServer(SmtpServer):
    """Gives the answers in `refusals` first: for a recipient's address, "MAIL" or "DATA"."""

    def __init__(self, **options):
        super().__init__(**options)
        self.refusals = {}
        self.envelopes = []

    def _refusal(self, key):
        answers = self.refusals.get(key)
        return answers.pop(0) if answers else None

    async def handle_MAIL(self, server, session, envelope, address, options):
        if refusal := self._refusal("MAIL"):
            return refusal
        envelope.mail_from, envelope.mail_options = address, options
        return "250 OK"

    async def handle_RCPT(self, server, session, envelope, address, options):
        if refusal := self._refusal(address):
            return refusal
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        if refusal := self._refusal("DATA"):
            return refusal
        self.envelopes.append(envelope)
        return await super().handle_DATA(server, session, envelope)

    @property
    def reached(self):
        return [recipients for recipients, _ in self.mails]
