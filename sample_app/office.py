"""The back office: orders and their payments, invoices that need review, and monthly reports."""

import secrets
from collections import Counter
from datetime import date
from io import BytesIO

from flask import (
    Blueprint,
    abort,
    current_app,
    flash,
    redirect,
    render_template,
    request,
    send_file,
    session,
    url_for,
)
from flask.typing import ResponseReturnValue
from sqlalchemy import func, select, update
from sqlalchemy.orm import defer, lazyload

from flask_queueing import Batch, JobInfo
from flask_queueing.errors import StoreUnavailable

from . import search
from .events import PaymentReceived
from .extensions import db, queue, queue_is_reachable
from .formatting import count_of, month_name
from .jobs import GenerateMonthlyReport, SendInvoice
from .models import LoyaltyAccount, Order, Report, utcnow
from .paging import page_of_query
from .reports import month_before
from .review import UNSENT, needing_review
from .views import find_order

blueprint = Blueprint("office", __name__)

DELAYS = {0: "now", 10: "in 10 seconds", 300: "in 5 minutes"}
ORDERS = select(Order).options(defer(Order.invoice_pdf))


def is_staff() -> bool:
    if current_app.config.get("OFFICE_IS_OPEN"):
        return True
    password = current_app.config["OFFICE_PASSWORD"]
    given = request.authorization and request.authorization.password
    return bool(password and given and secrets.compare_digest(given.encode(), password.encode()))


@blueprint.before_request
def admit_staff_only() -> None:
    if not is_staff():
        abort(403)


@blueprint.get("/")
def overview() -> ResponseReturnValue:
    found = ORDERS.where(search.matching(request.args.get("search", "")))
    has_had_trouble = Order.invoice_problem.is_not(None) | Order.resent_at.is_not(None)
    unsent = ORDERS.where(needing_review() | (UNSENT & has_had_trouble))
    most_loyal = select(LoyaltyAccount).order_by(LoyaltyAccount.points.desc(), LoyaltyAccount.email)
    is_reachable = queue_is_reachable()
    return render_template(
        "office.html",
        orders=page_of_query("orders", found.order_by(Order.id.desc())),
        unsent=page_of_query("unsent", unsent.order_by(Order.id)),
        accounts=page_of_query("customers", most_loyal),
        reports=page_of_query("reports", select(Report).order_by(Report.month.desc()), size=6),
        resent=states_of_latest_resend(),
        months=report_months(),
        delays=DELAYS,
        queue_is_reachable=is_reachable,
        report_job=own_report_job() if is_reachable else None,
    )


@blueprint.post("/orders/<token>/paid")
def mark_paid(token: str) -> ResponseReturnValue:
    order = find_order(token)
    # Of the two requests of a double click, only one finds the order unpaid.
    unpaid = update(Order).filter_by(id=order.id, paid_at=None)
    if db.session.connection().execute(unpaid.values(paid_at=utcnow())).rowcount:
        PaymentReceived(order.id).dispatch()
        db.session.commit()
        return go_back(f"Order {order.number} is marked as paid.")
    return go_back(f"Order {order.number} was already marked as paid.")


@blueprint.post("/resend")
def resend_invoices() -> ResponseReturnValue:
    orders, now = db.session.scalars(ORDERS.where(needing_review())).all(), utcnow()
    if not orders:
        return go_back("Nothing more was queued. Any unsent invoice is queued or waiting to retry.")
    for order in orders:
        order.needs_review, order.invoice_problem, order.resent_at = False, None, now
    jobs = [SendInvoice(order) for order in orders]
    Batch(jobs, name="Resend invoices", allow_failures=True).dispatch()
    db.session.commit()
    return go_back(f"{count_of(len(orders), 'invoice')} will be tried again{when_it_can()}.")


@blueprint.post("/reports")
def request_report() -> ResponseReturnValue:
    month = request.form.get("month", type=date.fromisoformat)
    delay = request.form.get("delay", type=int)
    if month is None or delay not in DELAYS:
        abort(400, "Choose a month and a time from the lists.")
    session["report_job"] = GenerateMonthlyReport(month).dispatch(delay=delay).id
    session["report_month"] = month_name(month)
    when = when_it_can() or f" {DELAYS[delay]}"
    return go_back(f"The report for {month_name(month)} will be made{when}.")


@blueprint.get("/reports/<int(min=1, max=9999):year>-<int(min=1, max=12):month>.csv")
def download_report(year: int, month: int) -> ResponseReturnValue:
    report = db.get_or_404(Report, date(year, month, 1))
    file = BytesIO(report.csv.encode("utf-8-sig"))  # Excel needs the mark to read UTF-8.
    return send_file(file, as_attachment=True, download_name=f"sales-{report.month:%Y-%m}.csv")


@blueprint.errorhandler(StoreUnavailable)
def explain_the_outage(error: StoreUnavailable) -> ResponseReturnValue:
    current_app.logger.warning("%s", error)
    return go_back("The queue did not answer, so that may not have been queued.", "bad")


def go_back(notice: str, tone: str = "good") -> ResponseReturnValue:
    """Each form's address repeats the search and the page numbers, so they are kept."""
    flash(notice, tone)
    query = request.query_string.decode("latin-1")
    return redirect(url_for(".overview") + (f"?{query}" if query else ""), 303)


def when_it_can() -> str:
    """While Redis is down, a dispatch waits in the outbox."""
    return "" if queue_is_reachable() else " when the queue is back"


def states_of_latest_resend() -> Counter[str]:
    """The orders are asked and not the batch, which counts a skipped duplicate as done."""
    latest = select(func.max(Order.resent_at)).scalar_subquery()
    orders = ORDERS.where(Order.resent_at == latest).options(lazyload(Order.lines))
    return Counter(order.invoice_state for order in db.session.scalars(orders))


def own_report_job() -> JobInfo | None:
    try:
        return queue.find(session["report_job"]) if "report_month" in session else None
    except StoreUnavailable:
        return None


def report_months() -> list[date]:
    months = [utcnow().date().replace(day=1)]
    while len(months) < 12:
        months.append(month_before(months[-1]))
    return months
