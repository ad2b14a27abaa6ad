"""Following up an invoice until it is paid."""

from datetime import timedelta

from flask_queueing import Job, step
from flask_queueing.mail import SendMail

from .events import PaymentReceived
from .mailer import write_mail
from .models import PAY_WITHIN, Order


class AwaitPayment(Job):
    """Reminds a customer who is late, and thanks one who has paid."""

    order: Order

    keep_for = timedelta(days=30)  # Its steps can be looked at after it has ended.

    def handle(self) -> None:
        key = self.order.id
        if step.wait_for("payment", PaymentReceived, key=key, timeout=PAY_WITHIN) is None:
            step.run("remind", self.remind)
            step.wait_for("late payment", PaymentReceived, key=key)
        step.run("thank", self.thank)

    def remind(self) -> None:
        # It may have been paid just now, with the event still on its way.
        if self.order.paid_at is None:
            self.mail("reminder", f"Invoice {self.order.number} is due")

    def thank(self) -> None:
        self.mail("thanks", f"Thank you for paying invoice {self.order.number}")

    def mail(self, kind: str, subject: str) -> None:
        MailCustomer(write_mail(self.order, kind, subject), self.order).dispatch()


class MailCustomer(SendMail):
    """A queued mail whose failure shows beside its order in the back office."""

    order: Order

    queue = "mail"

    def failed(self, error: BaseException) -> None:
        self.order.mail_problem = f"Sending “{self.message.subject}” failed: {error}"
