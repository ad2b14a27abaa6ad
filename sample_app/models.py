"""Money is whole cents, and times are UTC."""

import secrets
from datetime import UTC, date, datetime, timedelta
from decimal import ROUND_HALF_UP, Decimal

from sqlalchemy import ForeignKey, LargeBinary, String, Text
from sqlalchemy.orm import Mapped, mapped_column, relationship

from .catalogue import VAT_PERCENT
from .extensions import Model

PAY_WITHIN = timedelta(days=14)
SEND_WITHIN = timedelta(hours=1)  # All of SendInvoice's tries take less than this.
LARGE = 16_000_000  # Unless it is told a size, MySQL keeps only 64 KB in a column.


def utcnow() -> datetime:
    return datetime.now(UTC).replace(tzinfo=None)


class Order(Model):
    __tablename__ = "orders"

    id: Mapped[int] = mapped_column(primary_key=True)
    # The unguessable part of the order page's address.
    token: Mapped[str] = mapped_column(String(43), unique=True, default=secrets.token_urlsafe)
    # Equal for both requests of a double click, so the index lets only one of them in.
    fingerprint: Mapped[str] = mapped_column(String(64), unique=True)
    placed_at: Mapped[datetime] = mapped_column(default=utcnow, index=True)

    name: Mapped[str] = mapped_column(String(100))
    email: Mapped[str] = mapped_column(String(254))
    address: Mapped[str] = mapped_column(Text)
    vat_percent: Mapped[int] = mapped_column(default=VAT_PERCENT)
    lines: Mapped[list["OrderLine"]] = relationship(lazy="selectin", order_by="OrderLine.id")

    invoice_pdf: Mapped[bytes | None] = mapped_column(LargeBinary(LARGE))
    invoice_sent_at: Mapped[datetime | None]
    needs_review: Mapped[bool] = mapped_column(default=False)
    resent_at: Mapped[datetime | None]
    invoice_problem: Mapped[str | None] = mapped_column(Text)  # why it has not been sent
    mail_problem: Mapped[str | None] = mapped_column(Text)  # why some other mail was given up

    paid_at: Mapped[datetime | None]
    payment_job_id: Mapped[str | None] = mapped_column(String(32))

    @property
    def number(self) -> str:
        return f"{self.placed_at.year}-{self.id:04}"

    @property
    def due_at(self) -> datetime:
        return self.placed_at + PAY_WITHIN

    @property
    def invoice_state(self) -> str:
        """One of "sent", "needs review", "waiting to retry" and "on its way"."""
        if self.invoice_sent_at:
            return "sent"
        # A job can be lost without a word, as when someone clears its queue.
        is_overdue = (self.resent_at or self.placed_at) < utcnow() - SEND_WITHIN
        if self.needs_review or is_overdue:
            return "needs review"
        return "on its way" if self.invoice_problem is None else "waiting to retry"

    @property
    def total_cents(self) -> int:
        return sum(line.total_cents for line in self.lines)

    @property
    def vat_cents(self) -> int:
        exact = Decimal(self.total_cents * self.vat_percent) / (100 + self.vat_percent)
        return int(exact.to_integral_value(ROUND_HALF_UP))

    @property
    def net_cents(self) -> int:
        return self.total_cents - self.vat_cents

    @property
    def points(self) -> int:
        return self.total_cents // 100


class OrderLine(Model):
    """Keeps the name and price as they were, so that a new catalogue changes no old invoice."""

    __tablename__ = "order_lines"

    id: Mapped[int] = mapped_column(primary_key=True)
    order_id: Mapped[int] = mapped_column(ForeignKey("orders.id"), index=True)
    name: Mapped[str] = mapped_column(String(100))
    quantity: Mapped[int]
    unit_cents: Mapped[int]

    @property
    def total_cents(self) -> int:
        return self.quantity * self.unit_cents


class LoyaltyAccount(Model):
    __tablename__ = "loyalty_accounts"

    email: Mapped[str] = mapped_column(String(254), primary_key=True)
    points: Mapped[int]


class Report(Model):
    __tablename__ = "reports"

    month: Mapped[date] = mapped_column(primary_key=True)
    csv: Mapped[str] = mapped_column(
        Text().with_variant(Text(LARGE), "mysql", "mariadb"), deferred=True
    )
    made_at: Mapped[datetime]
