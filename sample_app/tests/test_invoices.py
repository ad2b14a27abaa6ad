from sample_app.extensions import db
from sample_app.jobs import SendInvoice


def invoices(outbox):
    return [message for message in outbox if message.attachments]


def test_the_invoice_is_mailed_and_offered_on_the_order_page(place_order, fake, outbox, client):
    order = place_order()
    assert client.get(f"/orders/{order.token}/invoice.pdf").status_code == 404

    fake.drain()

    [message] = invoices(outbox)
    assert f"https://shop.example/orders/{order.token}" in message.body
    assert message.attachments[0].data.startswith(b"%PDF")
    assert message.attachments[0].data == client.get(f"/orders/{order.token}/invoice.pdf").data


def test_a_waiting_invoice_is_not_queued_twice(place_order):
    assert SendInvoice(place_order()).dispatch().state == "duplicate"


def test_a_sent_invoice_is_not_mailed_again(place_order, fake, outbox):
    order = place_order()
    fake.drain()

    SendInvoice(order).dispatch()
    fake.drain()

    fake.assert_dispatched(SendInvoice, times=2)
    assert len(invoices(outbox)) == 1


def test_an_invoice_that_cannot_be_sent_needs_review(place_order, fake, mail_server_down, caplog):
    order = place_order()

    fake.drain()

    db.session.refresh(order)
    assert order.needs_review
    assert order.invoice_sent_at is None
    assert order.invoice_pdf is not None
    assert f"Invoice {order.number} was not sent" in caplog.text
