"""Stands in for an accounting service: it books each idempotency key once."""

import msgspec
from flask import Blueprint, request
from flask.typing import ResponseReturnValue
from sqlalchemy import String, Text, select
from sqlalchemy.dialects.sqlite import insert
from sqlalchemy.orm import Mapped, mapped_column

from ..extensions import Model, csrf, db
from ..paging import Page, page_of_query

blueprint = Blueprint("accounting", __name__)
csrf.exempt(blueprint)


class Call(msgspec.Struct):
    invoice: str
    cents: int


class Sale(Model):
    __tablename__ = "demo_sales"

    id: Mapped[int] = mapped_column(primary_key=True)
    key: Mapped[str] = mapped_column(String(191), unique=True)
    invoice: Mapped[str] = mapped_column(Text)
    cents: Mapped[int]
    calls: Mapped[int] = mapped_column(default=1)


@blueprint.post("")
def book_sale() -> ResponseReturnValue:
    if not (key := request.headers.get("Idempotency-Key")):
        return {"error": "Send an Idempotency-Key header."}, 400
    try:
        call = msgspec.convert(request.get_json(), Call)
    except msgspec.ValidationError as error:
        return {"error": str(error)}, 400
    sale = insert(Sale).values(key=key, invoice=call.invoice, cents=call.cents)
    db.session.execute(
        sale.on_conflict_do_update(index_elements=["key"], set_={"calls": Sale.calls + 1})
    )
    db.session.commit()
    return {"booked": key}


def latest_sales() -> Page:
    return page_of_query("sales", select(Sale).order_by(Sale.id.desc()), size=20)
