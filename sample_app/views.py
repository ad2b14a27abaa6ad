"""What customers see."""

from io import BytesIO

from flask import Blueprint, abort, flash, redirect, render_template, send_file, url_for
from flask.typing import ResponseReturnValue
from sqlalchemy import select
from sqlalchemy.exc import IntegrityError

from .catalogue import CATALOGUE
from .events import OrderPlaced
from .extensions import csrf, db
from .forms import OrderForm
from .jobs import SendInvoice
from .models import Order

blueprint = Blueprint("shop", __name__)
csrf.exempt(blueprint)  # The form checks its own token, so a stale one loses nothing typed.


@blueprint.get("/")
def catalogue() -> ResponseReturnValue:
    return render_template("catalogue.html", products=CATALOGUE, form=OrderForm())


@blueprint.post("/")
def place_order() -> ResponseReturnValue:
    form = OrderForm()
    if not form.validate():
        return render_template("catalogue.html", products=CATALOGUE, form=form), 422

    order = form.to_order()
    try:
        db.session.add(order)
        SendInvoice(order).dispatch()
        OrderPlaced(order).dispatch()
        db.session.commit()
    except IntegrityError:
        db.session.rollback()  # Drops the jobs too.
        order = db.session.scalars(select(Order).filter_by(fingerprint=form.fingerprint())).one()
        flash("We already have this order, so we did not place it again.")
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


def find_order(token: str) -> Order:
    if not token.isprintable():  # PostgreSQL raises on a NUL.
        abort(404)
    return db.session.scalar(select(Order).filter_by(token=token)) or abort(404)


@blueprint.app_errorhandler(404)
def not_found(error: Exception) -> ResponseReturnValue:
    return render_template("error.html", error=error), 404
