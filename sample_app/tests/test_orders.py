import pytest

from sample_app.events import OrderPlaced
from sample_app.jobs import SendInvoice


def test_an_order_queues_its_invoice_and_mails_nothing_itself(place_order, fake, outbox):
    order = place_order()

    fake.assert_dispatched(SendInvoice, where=lambda job: job.order.id == order.id, queue="emails")
    fake.assert_dispatched(OrderPlaced, times=1)
    assert outbox == []


def test_a_form_with_a_mistake_queues_nothing(client, fake):
    assert client.post("/", data={"name": "Ann Lee"}).status_code == 422
    fake.assert_nothing_dispatched()


def test_a_double_click_makes_one_order_and_one_invoice(place_order, fake):
    assert place_order(nonce="one page").id == place_order(nonce="one page").id
    fake.assert_dispatched(SendInvoice, times=1)


def test_going_back_and_changing_an_answer_makes_a_new_order(place_order):
    assert place_order(nonce="one page").id != place_order(nonce="one page", mint="1").id


@pytest.mark.parametrize(
    ("tins", "net", "vat", "total"),
    [({"sencha": "2"}, 2033, 467, 2500), ({"sencha": "", "earl-grey": "3"}, 2427, 558, 2985)],
)
def test_money_adds_up_to_the_cent(place_order, tins, net, vat, total):
    order = place_order(**tins)
    assert (order.net_cents, order.vat_cents, order.total_cents) == (net, vat, total)


def test_an_order_cannot_be_found_by_its_id(place_order, client):
    order = place_order()
    assert client.get(f"/orders/{order.token}").status_code == 200
    assert client.get(f"/orders/{order.id}").status_code == 404
