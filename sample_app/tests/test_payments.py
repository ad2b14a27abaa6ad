from sample_app.extensions import db
from sample_app.models import utcnow

STAFF = ("staff", "open sesame")


def follow_ups(outbox):
    """The first word of each subject, after those of the confirmation and the invoice."""
    return [message.subject.split()[0] for message in outbox[2:]]


def test_a_customer_who_pays_in_time_is_thanked(place_order, fake, outbox, client):
    order = place_order()
    fake.drain()
    assert follow_ups(outbox) == []

    client.post(f"/office/orders/{order.token}/paid", auth=STAFF)
    fake.drain()

    assert follow_ups(outbox) == ["Thank"]


def test_a_late_customer_is_reminded_once_and_then_thanked(place_order, fake, outbox, client):
    order = place_order()
    fake.drain()

    fake.time_out_waits(crash_at_checkpoints=True)
    client.post(f"/office/orders/{order.token}/paid", auth=STAFF)
    fake.drain(crash_at_checkpoints=True)

    assert follow_ups(outbox) == ["Invoice", "Thank"]


def test_a_payment_whose_event_is_late_gets_no_reminder(place_order, fake, outbox):
    place_order().paid_at = utcnow()
    db.session.commit()
    fake.drain()

    fake.time_out_waits()

    assert follow_ups(outbox) == []
