"""Refusals, TLS and login, against a real SMTP server."""

import socket
import ssl

import flask_mail
import pytest
import trustme
from aiosmtpd.smtp import AuthResult
from flask import current_app
from flask_mail import Message

from flask_queueing import Chain
from flask_queueing.mail import MailRefused, SendMail, send_now
from tests.mail.server import FussyServer

ANN, BO, CY = "ann@example.com", "bo@example.com", "cy@example.com"
NEVER, NOT_NOW = "550 5.1.1 No such user", "451 4.7.1 Greylisted"


def mail_to(*recipients):
    return Message("Hello", list(recipients), "Text", sender="shop@example.com")


def attempts_for(fake, *recipients):
    SendMail(mail_to(*recipients)).dispatch()
    return fake.drain()


@pytest.mark.parametrize("stage", ["MAIL", ANN, "DATA"])
def test_a_permanent_refusal_fails_at_once(fake, smtp, stage):
    smtp.refusals[stage] = [NEVER]
    assert attempts_for(fake, ANN) == 1
    [job] = fake.failed
    assert job.error.startswith("MailRefused") and NEVER in job.error


@pytest.mark.parametrize("answer", [NOT_NOW, "421 Closing"])
@pytest.mark.parametrize("stage", ["MAIL", ANN, "DATA"])
def test_a_passing_refusal_is_retried(fake, smtp, stage, answer):
    smtp.refusals[stage] = [answer] * 2
    assert attempts_for(fake, ANN) == 3
    assert (smtp.reached, fake.failed) == ([[ANN]], [])


@pytest.mark.parametrize("crash", [False, True])
def test_after_a_partial_refusal_nobody_is_mailed_twice(fake, smtp, crash):
    smtp.refusals = {BO: [NOT_NOW] * 3, CY: [NEVER] * 9}
    SendMail(mail_to(ANN, BO, CY)).dispatch()
    fake.drain(crash_at_checkpoints=crash)

    [job] = fake.failed
    assert job.error == f"MailRefused: The mail server refused {CY} ({NEVER})."
    assert smtp.reached == [[ANN], [BO]]

    smtp.refusals = {}
    job.retry()
    fake.drain()
    assert smtp.reached == [[ANN], [BO], [CY]]
    assert len({mail["Message-ID"] for _, mail in smtp.mails}) == 1


def test_send_now_says_who_has_the_mail(fake, smtp):
    smtp.refusals[BO] = [NOT_NOW]
    with pytest.raises(MailRefused, match=f"refused {BO} .* took the mail for {ANN}"):
        send_now(mail_to(ANN, BO))


def test_a_dropped_quit_is_no_failure(fake, smtp):
    smtp.hangs_up_before_quit = True
    assert attempts_for(fake, ANN) == 1
    assert (smtp.reached, fake.failed) == ([[ANN]], [])


def test_a_receiver_that_raises_does_not_repeat_the_mail(fake, smtp):
    with flask_mail.email_dispatched.connected_to(lambda app, message: 1 / 0):
        assert attempts_for(fake, ANN) == 1
    assert (smtp.reached, fake.failed) == ([[ANN]], [])


def test_a_silent_server_costs_only_mail_timeout(make_fake, smtp):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        fake = make_fake(smtp, MAIL_PORT=silent.getsockname()[1], MAIL_TIMEOUT="0.02")
        assert attempts_for(fake, ANN) == SendMail.tries
    assert "timed out" in fake.failed[0].error


def test_an_address_that_the_server_cannot_take_fails_at_once(make_fake):
    with FussyServer(enable_SMTPUTF8=False) as smtp:
        fake = make_fake(smtp)
        assert attempts_for(fake, "zoë@example.com") == 1
    assert "SMTPUTF8" in fake.failed[0].error


@pytest.fixture
def authority(tmp_path, monkeypatch):
    """The only certificate authority that is trusted."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))
    return authority


def secure_server(setting, certificate, password="secret"):
    """It takes mail only after a login over TLS."""
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    certificate.configure_cert(context)

    def check(server, session, envelope, mechanism, given):
        fits = (given.login, given.password) == (b"shop", password.encode())
        return AuthResult(success=fits, handled=False)

    # aiosmtpd counts only STARTTLS as encryption.
    tls = {"tls_context": context, "require_starttls": True}
    if setting == "MAIL_USE_SSL":
        tls = {"ssl_context": context, "auth_require_tls": False}
    return FussyServer(authenticator=check, auth_required=True, **tls)


def with_each_kind_of_tls(test):
    test = pytest.mark.filterwarnings("ignore:Requiring AUTH", "ignore:Session.login_data")(test)
    return pytest.mark.parametrize("setting", ["MAIL_USE_TLS", "MAIL_USE_SSL"])(test)


def login(setting, password="secret"):
    return {setting: True, "MAIL_USERNAME": "shop", "MAIL_PASSWORD": password}


@with_each_kind_of_tls
@pytest.mark.parametrize("password", ["secret", "sésame"])
def test_it_logs_in_over_tls(make_fake, authority, setting, password):
    with secure_server(setting, authority.issue_cert("127.0.0.1"), password) as smtp:
        assert attempts_for(make_fake(smtp, **login(setting, password)), ANN) == 1
        assert smtp.reached == [[ANN]]

        fake = make_fake(smtp, **login(setting, f"not {password}"))
        assert attempts_for(fake, ANN) == 1
        assert "Check MAIL_USERNAME and MAIL_PASSWORD" in fake.failed[0].error


@with_each_kind_of_tls
@pytest.mark.parametrize("flaw", ["another name", "another authority"])
def test_a_wrong_certificate_gets_nothing(make_fake, authority, setting, flaw):
    if flaw == "another name":
        certificate = authority.issue_cert("mail.example")
    else:
        certificate = trustme.CA().issue_cert("127.0.0.1")
    with secure_server(setting, certificate) as smtp:
        make_fake(smtp, **login(setting))
        with pytest.raises(ssl.SSLCertVerificationError):
            send_now(mail_to(ANN))
    assert smtp.mails == []


def test_a_server_without_starttls_gets_nothing(make_fake, smtp):
    fake = make_fake(smtp, **login("MAIL_USE_TLS"))
    assert attempts_for(fake, ANN) == 1
    assert "MAIL_USE_TLS" in fake.failed[0].error
    assert smtp.mails == []


def test_a_test_sees_the_message_and_sends_nothing(fake, smtp):
    current_app.testing = True  # later than Flask-Mail looks
    with current_app.extensions["mail"].record_messages() as outbox:
        SendMail(mail_to(ANN, ("Bo", BO))).dispatch()
        fake.assert_dispatched(SendMail, lambda job: job.message.recipients == [ANN, ("Bo", BO)])
        fake.drain()
    assert ([message.body for message in outbox], smtp.mails) == (["Text"], [])


def test_a_chain_stops_at_a_refused_mail(fake, smtp):
    smtp.refusals[BO] = [NEVER]
    Chain(*(SendMail(mail_to(each)) for each in (ANN, BO, CY))).dispatch()
    fake.drain()
    assert smtp.reached == [[ANN]]


def test_a_subclass_has_its_own_options_arguments_and_hook(fake, smtp):
    heard = []

    class SendReset(SendMail):
        user: str

        queue = "urgent"
        encrypted = True

        def failed(self, error):
            heard.append((self.user, self.message.subject, type(error)))

    smtp.refusals[ANN] = [NEVER]
    SendReset(mail_to(ANN), "ann").dispatch()
    fake.drain()

    assert heard == [("ann", "Hello", MailRefused)]
    [job] = fake.failed
    assert job.queue == "urgent"
    assert ANN not in job.error + job.traceback + job.arguments
