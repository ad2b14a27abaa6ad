"""The back office: invoices that need review, and monthly reports."""

import secrets
from datetime import date
from io import BytesIO

from flask import (
    Blueprint,
    abort,
    current_app,
    redirect,
    render_template,
    request,
    send_file,
    session,
    url_for,
)
from flask.typing import ResponseReturnValue
from sqlalchemy import select
from werkzeug.datastructures import WWWAuthenticate
from werkzeug.exceptions import Forbidden, ServiceUnavailable, Unauthorized

from flask_queueing import Batch
from flask_queueing.errors import StoreUnavailable

from .extensions import db, queue
from .jobs import GenerateMonthlyReport, SendInvoice
from .models import LoyaltyAccount, Order, Report, utcnow
from .reports import month_before

blueprint = Blueprint("office", __name__)

DELAYS = {0: "now", 10: "in 10 seconds", 300: "in 5 minutes"}
NEEDING_REVIEW = select(Order).filter_by(needs_review=True).order_by(Order.id)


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


@blueprint.app_errorhandler(Forbidden)
def ask_for_the_password(error: Forbidden) -> ResponseReturnValue:
    challenge = WWWAuthenticate("basic", {"realm": "Back office", "charset": "UTF-8"})
    return Unauthorized(www_authenticate=challenge).get_response()


@blueprint.errorhandler(StoreUnavailable)
def explain_the_outage(error: StoreUnavailable) -> ResponseReturnValue:
    return render_template("error.html", error=ServiceUnavailable(str(error))), 503


@blueprint.get("/")
def overview() -> ResponseReturnValue:
    most_loyal = select(LoyaltyAccount).order_by(LoyaltyAccount.points.desc()).limit(5)
    return render_template(
        "office.html",
        needing_review=db.session.scalars(NEEDING_REVIEW).all(),
        latest=db.session.scalars(select(Order).order_by(Order.id.desc()).limit(10)).all(),
        accounts=db.session.scalars(most_loyal).all(),
        reports=db.session.scalars(select(Report).order_by(Report.month.desc())).all(),
        months=report_months(),
        delays=DELAYS,
        batch=queue.find_batch(session["batch"]) if "batch" in session else None,
        report_job=queue.find(session["report_job"]) if "report_job" in session else None,
    )


@blueprint.post("/resend")
def resend_invoices() -> ResponseReturnValue:
    jobs = [SendInvoice(order) for order in db.session.scalars(NEEDING_REVIEW)]
    session["batch"] = Batch(jobs, name="Resend invoices", allow_failures=True).dispatch().id
    return redirect(url_for(".overview"), 303)


@blueprint.post("/reports")
def request_report() -> ResponseReturnValue:
    month = request.form.get("month", type=date.fromisoformat)
    delay = request.form.get("delay", type=int)
    if month is None or delay not in DELAYS:
        abort(400, "Choose a month and a time from the lists.")
    session["report_job"] = GenerateMonthlyReport(month).dispatch(delay=delay).id
    return redirect(url_for(".overview"), 303)


@blueprint.get("/reports/<int(min=1, max=9999):year>-<int(min=1, max=12):month>.csv")
def download_report(year: int, month: int) -> ResponseReturnValue:
    report = db.get_or_404(Report, date(year, month, 1))
    file = BytesIO(report.csv.encode("utf-8-sig"))  # Excel needs the mark to read UTF-8.
    return send_file(file, as_attachment=True, download_name=f"sales-{report.month:%Y-%m}.csv")


def report_months() -> list[date]:
    months = [utcnow().date().replace(day=1)]
    while len(months) < 12:
        months.append(month_before(months[-1]))
    return months
