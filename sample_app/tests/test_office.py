import csv
from datetime import datetime, time, timedelta

import pytest

from sample_app.extensions import db
from sample_app.jobs import GenerateMonthlyReport
from sample_app.models import utcnow

STAFF = ("staff", "open sesame")


def read_report(client, month):
    response = client.get(f"/office/reports/{month:%Y-%m}.csv", auth=STAFF)
    return list(csv.DictReader(response.data.decode("utf-8-sig").splitlines()))


@pytest.mark.parametrize("page", ["/office/", "/queue/"])
def test_only_the_password_opens_it(app, client, page):
    assert client.get(page, auth=STAFF).status_code == 200
    assert client.get(page).status_code == 401
    assert client.get(page, auth=("staff", "ouvre-toi, sésame")).status_code == 401

    app.config["OFFICE_PASSWORD"] = ""
    assert client.get(page, auth=("staff", "")).status_code == 401


def test_invoices_that_need_review_are_resent(place_order, fake, client, mail_server_down):
    orders = [place_order(), place_order()]
    fake.drain()
    mail_server_down.undo()

    client.post("/office/resend", auth=STAFF)
    assert "0 of 2 done" in client.get("/office/", auth=STAFF).text
    fake.drain()

    assert "2 of 2 done" in client.get("/office/", auth=STAFF).text
    db.session.expire_all()
    assert all(order.invoice_sent_at and not order.needs_review for order in orders)


def test_a_report_can_be_asked_for_with_a_delay(place_order, fake, client):
    month = place_order(name="=1+1").placed_at.date()

    client.post("/office/reports", data={"month": month, "delay": 300}, auth=STAFF)
    fake.assert_dispatched(GenerateMonthlyReport, queue="reports")
    assert f"{month:%B %Y}: delayed" in client.get("/office/", auth=STAFF).text
    fake.drain()

    assert f"{month:%B %Y}: done" in client.get("/office/", auth=STAFF).text
    [sale] = read_report(client, month)
    assert (sale["Customer"], sale["Total"]) == ("'=1+1", "25.00")


def test_the_scheduled_report_covers_last_month(place_order, fake, client):
    midnight = datetime.combine(utcnow().replace(day=1), time.min)
    just_before = midnight - timedelta(microseconds=1)
    place_order(name="Last month").placed_at = just_before
    place_order(name="This month").placed_at = midnight
    db.session.commit()

    GenerateMonthlyReport().dispatch()
    fake.drain()

    assert [sale["Customer"] for sale in read_report(client, just_before)] == ["Last month"]
