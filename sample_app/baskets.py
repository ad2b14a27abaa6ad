"""Telling an order that is sent again from a new one that happens to be the same.

Each order form has a nonce, and the same answers with the same nonce are one order. A random nonce
would change when Back makes the browser fetch the form again. So it is made from the visitor's
cookie and from the basket's number in the form's address, which Back keeps. After an order, the
shop's links lead to the next basket.
"""

import secrets

from flask import Flask, request, session, url_for
from sqlalchemy import select

from .extensions import db
from .models import Order


def nonce() -> str:
    visitor = session.setdefault("visitor", secrets.token_urlsafe())
    return f"{visitor}.{_basket_in_address()}"


def note_order(order: Order) -> None:
    session["last_order"] = order.token
    session["basket"] = max(session.get("basket", 0), _basket_in_address()) + 1


def earlier_order() -> Order | None:
    """The visitor's last order, if this form is from before it."""
    if _basket_in_address() >= session.get("basket", 0):
        return None
    return db.session.scalar(select(Order).filter_by(token=session["last_order"]))


def new_basket_url(like: Order | None = None) -> str:
    """The address of an order form for a new order. With `like`, it is filled in."""
    return url_for("shop.catalogue", basket=session.get("basket"), like=like and like.token)


def _basket_in_address() -> int:
    return request.args.get("basket", 0, type=int)


def init_app(app: Flask) -> None:
    app.add_template_global(new_basket_url)
