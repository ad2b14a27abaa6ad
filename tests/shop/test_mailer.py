import socket
import ssl
import subprocess

import pytest

from sample_app.jobs import SendInvoice
from sample_app.listeners import SendOrderConfirmation
from sample_app.mailer import mail_customer
from sample_app.models import Order, utcnow
from tests.mail.server import FussyServer
from tests.shop.orders import all_orders
from tests.shop.smtp import SmtpServer


def send(app, name="Ann Lee", address="1 Main Street"):
    order = Order(id=1, token="t", fingerprint="f", placed_at=utcnow(), email="ann@example.com")
    order.name, order.address = name, address
    with app.app_context():
        mail_customer(order, "confirmation", "Hello")


def test_a_repeat_has_the_same_message_id(app, smtp):
    send(app)
    send(app)

    first, second = smtp.mails_to("ann@example.com")
    assert first["Message-ID"] == second["Message-ID"]


def test_the_comma_in_the_senders_name_survives(app, smtp):
    send(app)

    [sender] = smtp.mails_to("ann@example.com")[0]["From"].addresses
    assert str(sender) == '"Slow Kettle, Ltd." <orders@slowkettle.example>'


@pytest.mark.parametrize(
    "name",
    [
        " ".join(["سارا احمدی"] * 9),
        "A" * 100,
        'Ann "Nan" Lee <eve@example.com>, (Bob); \\',
        "Zoë O'Neil, Jr., " * 5 + "<eve@example.com>",
    ],
    ids=["long Persian", "long word", "punctuation", "long punctuation"],
)
def test_an_awkward_name_reaches_one_recipient(app, smtp, name):
    send(app, name=name)

    [mail] = smtp.mails_to("ann@example.com")
    [to] = mail["To"].addresses
    assert to.addr_spec == "ann@example.com"
    assert to.display_name.replace(" ", "") == name.replace(" ", "")


def test_a_long_line_stays_within_smtps_limit(app, smtp):
    send(app, address="茶" * 500)
    assert "茶" * 500 in smtp.mails_to("ann@example.com")[0].get_content()


def test_sending_does_not_look_up_this_machines_name(app, smtp, monkeypatch):
    monkeypatch.delattr(socket, "getfqdn")
    send(app)
    assert len(smtp.mails) == 1


@pytest.mark.parametrize(
    ("setting", "option"), [("MAIL_USE_TLS", "tls_context"), ("MAIL_USE_SSL", "ssl_context")]
)
def test_mail_goes_only_to_a_trusted_certificate(make_app, tmp_path, monkeypatch, setting, option):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(["openssl", *request.split(), "-out", certificate, "-keyout", key], check=True)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(certificate, key)

    with SmtpServer(**{option: context}) as smtp:
        app = make_app(**smtp.settings | {setting: True})
        with pytest.raises(ssl.SSLCertVerificationError):
            send(app)
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        send(app)

    assert len(smtp.mails) == 1


class TestRefusals:
    @pytest.fixture
    def smtp(self):
        with FussyServer() as server:
            yield server

    def test_the_confirmation_outlasts_an_outage_as_the_invoice_does(self, submit, fake, smtp):
        smtp.refusals["MAIL"] = ["421 Come back later"] * 2 * (SendInvoice.tries - 1)
        submit()
        fake.drain()
        assert len(smtp.mails) == 2
        assert SendOrderConfirmation.backoff == SendInvoice.backoff

    def test_a_permanent_refusal_shows_in_the_office_at_once(self, app, submit, fake, smtp):
        app.config["OFFICE_IS_OPEN"] = True
        smtp.refusals["ann@example.com"] = ["550 No such user"] * 3
        submit()
        fake.drain()

        assert [job.attempts for job in fake.failed] == [1, 1]
        page = app.test_client().get("/office/").text
        assert "Needs review" in page
        assert "Sending the confirmation failed" in page
        assert page.count("550 No such user") == 2

        fake.time_out_waits()
        assert "is due” failed" in all_orders()[0].mail_problem
