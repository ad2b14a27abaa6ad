"""Filters shared by the pages, the mails and the invoice."""

import unicodedata
from datetime import date
from decimal import Decimal

from babel.dates import format_date
from babel.numbers import format_currency
from flask import Flask

from .catalogue import SELLER

LOCALE = "en_IE"


def euros(cents: int) -> Decimal:
    return Decimal(cents).scaleb(-2)


def money(cents: int) -> str:
    return format_currency(euros(cents), "EUR", locale=LOCALE)


def day(value: date) -> str:
    return format_date(value, "long", locale=LOCALE)


def month_name(value: date) -> str:
    return format_date(value, "MMMM y", locale=LOCALE)


def count_of(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def direction(text: str) -> str:
    """What dir="auto" does in a browser. WeasyPrint has to be told."""
    kinds = map(unicodedata.bidirectional, text)
    first = next((kind for kind in kinds if kind in ("L", "R", "AL")), "L")
    return "ltr" if first == "L" else "rtl"


def init_app(app: Flask) -> None:
    app.jinja_env.filters.update(
        money=money, day=day, month_name=month_name, count_of=count_of, direction=direction
    )
    app.jinja_env.globals.update(seller=SELLER)
