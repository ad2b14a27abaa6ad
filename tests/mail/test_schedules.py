"""A mail that goes out on a schedule."""

from unittest import mock

from flask_mail import Mail

from flask_queueing import Chain
from flask_queueing.dispatch.schedules import fire
from flask_queueing.mail import Message, SendMail
from tests.support.site import db

pytest_plugins = ["tests.support.site_fixtures"]


def test_each_run_has_a_message_id_of_its_own(site):
    site.app.config["MAIL_SUPPRESS_SEND"] = True
    message = Message("Reminder", ["ann@example.com"], sender="shop@example.com")
    site.queue.schedule(SendMail(message), cron="@weekly")
    site.queue.save_schedule("reminder", Chain(SendMail(message)), cron="@weekly")
    db.session.commit()
    (schedule,) = site.runtime.schedules_on("database")

    with (
        Mail(site.app).record_messages() as outbox,
        mock.patch("flask_queueing.dispatch.schedules.take_slot", return_value=[schedule]),
    ):
        for _ in range(2):
            fire(schedule, site.runtime, site.driver)
            site.queue.find_schedule("reminder").run_now()
        SendMail(message).dispatch()
        site.work()

    ids = {sent.msgId for sent in outbox}
    assert len(ids) == 5 and message.msgId in ids
    assert all(each.endswith("@example.com>") for each in ids)
