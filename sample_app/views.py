"""What customers see."""

from io import BytesIO

from flask import Blueprint, abort, flash, redirect, render_template, request, send_file, url_for
from flask.typing import ResponseReturnValue
from sqlalchemy import select
from sqlalchemy.exc import IntegrityError

from . import baskets
from .catalogue import CATALOGUE
from .events import OrderPlaced
from .extensions import csrf, db
from .forms import OrderForm
from .jobs import SendInvoice
from .models import Order
from .payments import AwaitPayment

blueprint = Blueprint("shop", __name__)
csrf.exempt(blueprint)  # The form checks its own token, so a stale one loses nothing typed.


@blueprint.get("/")
def catalogue() -> ResponseReturnValue:
    if token := request.args.get("like"):
        return show_form(OrderForm.filled_in_like(find_order(token)))
    return show_form(OrderForm())


@blueprint.post("/")
def place_order() -> ResponseReturnValue:
    form = OrderForm()
    if not form.validate():
        return show_form(form), 422

    order = form.to_order()
    try:
        db.session.add(order)
        SendInvoice(order).dispatch()
        OrderPlaced(order).dispatch()
        order.payment_job_id = AwaitPayment(order).dispatch().id
        db.session.commit()
    except IntegrityError:
        db.session.rollback()  # Drops the jobs too.
        order = db.session.scalars(select(Order).filter_by(fingerprint=form.fingerprint())).one()
        flash("We already have this order, so we did not place it again.", "repeat")
    baskets.note_order(order)
    return redirect(url_for(".show_order", token=order.token), 303)


@blueprint.get("/orders/<token>")
def show_order(token: str) -> ResponseReturnValue:
    return render_template("order.html", order=find_order(token))


@blueprint.get("/orders/<token>/invoice.pdf")
def download_invoice(token: str) -> ResponseReturnValue:
    order = find_order(token)
    if order.invoice_pdf is None:
        abort(404, "This invoice is not ready yet.")
    return send_file(BytesIO(order.invoice_pdf), download_name=f"invoice-{order.number}.pdf")


def show_form(form: OrderForm) -> str:
    earlier = baskets.earlier_order()
    return render_template("catalogue.html", products=CATALOGUE, form=form, earlier=earlier)


def find_order(token: str) -> Order:
    if not token.isprintable():  # PostgreSQL raises on a NUL.
        abort(404)
    return db.session.scalar(select(Order).filter_by(token=token)) or abort(404)
