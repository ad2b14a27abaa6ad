"""The monthly sales report, as a spreadsheet."""

import calendar
import csv
import io
from datetime import date, datetime, time, timedelta

from sqlalchemy import select

from .extensions import db
from .formatting import euros
from .models import Order


def month_before(day: date) -> date:
    return (day.replace(day=1) - timedelta(days=1)).replace(day=1)


def days_of(month: date) -> list[date]:
    _, length = calendar.monthrange(month.year, month.month)
    return [month.replace(day=day) for day in range(1, length + 1)]


def sales_on(day: date) -> list[list[object]]:
    start, end = datetime.combine(day, time.min), datetime.combine(day, time.max)
    orders = select(Order).where(Order.placed_at.between(start, end)).order_by(Order.id)
    return [
        [
            f"No. {order.number}",  # A spreadsheet would read a bare 2026-0003 as a date.
            day,
            as_text(order.name),
            as_text(order.email),
            *map(euros, (order.net_cents, order.vat_cents, order.total_cents)),
        ]
        for order in db.session.scalars(orders)
    ]


def as_text(typed: str) -> str:
    """Keep a spreadsheet from running what a customer typed as a formula."""
    return f"'{typed}" if typed.startswith(("=", "+", "-", "@")) else typed


def to_csv(rows: list[list[object]]) -> str:
    file = io.StringIO()
    # All quoted, because some spreadsheets also start a new cell at a bare semicolon.
    writer = csv.writer(file, quoting=csv.QUOTE_ALL)
    writer.writerow(["Invoice", "Date", "Customer", "Email", "Net", "VAT", "Total"])
    writer.writerows(rows)
    return file.getvalue()
