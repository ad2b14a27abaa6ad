from datetime import date, timedelta

from flask import current_app

from flask_queueing import Job, PruneFailed

from .extensions import db, queue
from .invoice import InvoicePdf
from .mailer import mail_customer
from .models import Order, Report, utcnow
from .reports import days_of, month_before, sales_on, to_csv


class SendInvoice(Job):
    order: Order

    queue = "emails"
    tries = 5
    timeout = 120
    backoff = (10, 60, 300, 900)
    unique_for = 3600

    def unique_id(self) -> str:
        return str(self.order.id)

    def handle(self, pdf: InvoicePdf) -> None:
        order = self.order
        if order.invoice_sent_at is not None:
            return

        if order.invoice_pdf is None:
            order.invoice_pdf = pdf.render(order)
            db.session.commit()  # The order page can offer it even if the mail fails.

        mail_customer(order, "invoice", f"Your invoice {order.number}", pdf=order.invoice_pdf)
        order.invoice_sent_at = utcnow()
        order.needs_review = False

    def failed(self, error: BaseException) -> None:
        current_app.logger.error("Invoice %s was not sent: %s", self.order.number, error)
        self.order.needs_review = True
        self.order.invoice_problem = str(error)


class GenerateMonthlyReport(Job):
    month: date | None = None  # Last month, unless given.

    queue = "reports"
    timeout = 600
    keep_for = timedelta(hours=1)

    def handle(self) -> None:
        days = days_of(self.month or month_before(utcnow().date()))
        rows = []
        for day in days:
            rows += sales_on(day)
            self.progress(day.day, len(days))
        db.session.merge(Report(month=days[0], csv=to_csv(rows), made_at=utcnow()))


queue.schedule(GenerateMonthlyReport(), cron="0 6 1 * *", timezone="UTC")
queue.schedule(PruneFailed(hours=168), cron="0 3 * * SUN", timezone="UTC")
