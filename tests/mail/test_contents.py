"""What a real SMTP server receives for a queued message."""

import io
import socket
from email import message_from_bytes
from email.header import decode_header, make_header

import pytest
from babel.support import LazyProxy
from flask_mail import Message
from markupsafe import Markup

from flask_queueing import mail
from flask_queueing.errors import DispatchError
from flask_queueing.mail import SendMail

ANN = "ann@example.com"


@pytest.fixture
def send(fake, smtp):
    """Queues a message, runs its job, and gives the mail that arrived."""

    def send(message=None, **fields):
        SendMail(message or Message(**{"recipients": [ANN]} | fields)).dispatch()
        fake.drain()
        assert fake.failed == []
        return smtp.mails[-1][1]

    return send


def header_of(smtp, name):
    """Decoded as RFC 2047 says. Python's newer parser adds spaces to a long name."""
    raw = message_from_bytes(smtp.envelopes[-1].content)[name].replace("\r\n", "")
    return str(make_header(decode_header(raw)))


def test_every_field_arrives(send, smtp):
    message = Message(
        "Grüße",
        recipients=[ANN, ("Bo, Jr.", "bo@example.com")],
        cc=["Cy <cy@example.com>", ANN],
        bcc=["hidden@example.com"],
        reply_to="help@example.com",
        body="One\n.\nFrom here\r\nTwo ",
        html=Markup("<p>Zwölf</p>"),
        alts={"calendar": "BEGIN:VCALENDAR"},
        date=86_400,
        extra_headers={"X-Note": "größer", "List-Unsubscribe": f"<https://a.example/{'x' * 99}>"},
        mail_options=["BODY=8BITMIME"],
    )
    message.attach("Счёт.pdf", data=bytes(range(256)))
    message.attach('a "b".csv', "text/csv", "Zoë,€5\n")
    message.attach(None, "image/png", bytearray(b"png"), "inline", {"Content-ID": "<logo>"})

    arrived = send(message)

    [envelope] = smtp.envelopes
    assert envelope.rcpt_tos == [ANN, "bo@example.com", "cy@example.com", "hidden@example.com"]
    assert (envelope.mail_from, envelope.mail_options[-1]) == ("shop@example.com", "BODY=8BITMIME")
    assert b"hidden" not in envelope.content and envelope.content.isascii()
    assert arrived["To"] == f'{ANN}, "Bo, Jr." <bo@example.com>'
    assert (arrived["Cc"], arrived["Reply-To"]) == (", ".join(message.cc), "help@example.com")
    assert (arrived["Subject"], arrived["Message-ID"]) == ("Grüße", message.msgId)
    assert arrived["Date"].datetime.timestamp() == 86_400
    assert {name: arrived[name] for name in message.extra_headers} == message.extra_headers
    assert b"List-Unsubscribe: <https" in envelope.content
    texts, pdf, csv, logo = arrived.iter_parts()
    assert [(part.get_content_subtype(), part.get_content()) for part in texts.iter_parts()] == [
        ("plain", "One\r\n.\r\nFrom here\r\nTwo "),
        ("calendar", "BEGIN:VCALENDAR"),
        ("html", "<p>Zwölf</p>"),
    ]
    assert (pdf.get_filename(), pdf.get_content_type()) == ("Счёт.pdf", "application/pdf")
    assert pdf.get_content() == bytes(range(256))
    assert (csv.get_filename(), csv.get_content()) == ('a "b".csv', "Zoë,€5\n")
    assert (logo["Content-ID"], logo.get_content_disposition()) == ("<logo>", "inline")
    assert not [part.defects for part in arrived.walk() if part.defects]


@pytest.mark.parametrize(("text", "used"), [("Grüße", "iso-8859-1"), ("€5", "utf-8")])
def test_a_charset_is_used_if_it_can_hold_the_text(send, text, used):
    arrived = send(subject=text, body=text, charset="iso-8859-1")
    assert (arrived["Subject"], arrived.get_content().strip()) == (text, text)
    assert arrived.get_content_charset() == used


def test_a_lazy_string_is_read_at_dispatch(fake, smtp):
    words = ["Hallo"]
    lazy = LazyProxy(lambda: words[0], enable_cache=False)
    SendMail(Message(lazy, [(lazy, ANN)], lazy)).dispatch()
    words[0] = "Hello"
    fake.drain()
    assert smtp.envelopes[0].content.count(b"Hallo") == 3


@pytest.mark.parametrize(
    "name",
    [
        "Екатерина Владимировна Соколова",
        " ".join(["سارا احمدی"] * 9),
        "山田" * 50,
        "Zoë O'Neil, Jr., " * 5 + "<eve@example.com>",
    ],
    ids=["Russian", "Persian", "Japanese", "punctuation"],
)
def test_a_long_name_arrives_whole_as_one_address(send, smtp, name):
    [to] = send(recipients=[(name, ANN)])["To"].addresses
    assert to.addr_spec == ANN
    assert header_of(smtp, "To") == f"{name} <{ANN}>"
    assert max(map(len, smtp.envelopes[0].content.splitlines())) <= 78


@pytest.mark.parametrize(
    "sender",
    [
        ("Shop, Inc.", "shop@example.com"),
        "Shop, Inc. <shop@example.com>",
        ' "Shop, Inc."<shop@example.com>\n',
        "shop@example.com (Shop, Inc.)",
    ],
)
def test_a_sender_is_read_however_it_is_written(send, smtp, sender):
    assert send(sender=sender)["From"] == '"Shop, Inc." <shop@example.com>'
    assert smtp.envelopes[0].mail_from == "shop@example.com"


def test_no_line_passes_smtps_limit(send):
    many = [f"customer{number}@example.com" for number in range(60)]
    arrived = send(subject="x" * 1200, body="茶" * 500, html="<b>" * 500, recipients=many)
    assert arrived["Subject"] == "x" * 1200
    assert arrived.get_body("plain").get_content() == "茶" * 500
    assert [to.addr_spec for to in arrived["To"].addresses] == many


def test_addresses_need_not_be_ascii(send, smtp):
    send(recipients=["ann@faß.example"])
    send(recipients=["zoë@example.com"])
    assert smtp.reached == [["ann@xn--fa-hia.example"], ["zoë@example.com"]]
    assert ["SMTPUTF8" in each.mail_options for each in smtp.envelopes] == [False, True]


def test_a_long_file_name_is_folded(send):
    message, name = Message(recipients=[ANN]), "請求書 " * 40 + "1.pdf"
    message.attach(name, "application/pdf", b"%PDF")
    assert [each.get_filename() for each in send(message).iter_attachments()] == [name]


def test_a_charset_that_mail_cannot_carry_gives_way_to_utf_8(send):
    arrived = send(body="Grüße\nAnn", charset="utf-16")
    assert arrived.get_content().splitlines() == ["Grüße", "Ann"]


def test_an_attached_mail_can_be_opened(send):
    message = Message(recipients=[ANN])
    message.attach("old.eml", "message/rfc822", b"Subject: Hello\r\n\r\nIt is me.\r\n")
    (attached,) = send(message).iter_attachments()
    assert attached.get_content()["Subject"] == "Hello"


def test_an_extra_header_replaces_ours(send):
    arrived = send(extra_headers={"message-id": "<mine@example.com>"})
    assert arrived.get_all("Message-ID") == ["<mine@example.com>"]


def test_file_names_obey_mail_ascii_attachments(make_fake, smtp):
    fake = make_fake(smtp, MAIL_ASCII_ATTACHMENTS=True)
    message = Message(recipients=[ANN])
    message.attach("résumé.pdf", data=b"%PDF")
    SendMail(message).dispatch()
    fake.drain()
    assert b'filename="resume.pdf"' in smtp.envelopes[0].content


def test_our_message_and_its_job_never_look_up_this_machines_name(send, monkeypatch):
    arguments = "Hi", [ANN], "Text", "<p>", {"calendar": "C"}, None, ["cy@example.com"]
    theirs = vars(Message(*arguments))
    monkeypatch.delattr(socket, "getfqdn")

    ours = mail.Message(*arguments)

    assert vars(ours) == theirs | {"msgId": ours.msgId}
    assert send(ours)["Message-ID"].endswith("@example.com>")


INJECTED = "x\r\nBcc: eve@example.com"


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"subject": INJECTED}, "the subject has a line break"),
        ({"cc": [(INJECTED, ANN)]}, "a name has a line break"),
        ({"bcc": [INJECTED]}, "an address has a line break"),
        ({"extra_headers": {"X-Note": INJECTED}}, "the header X-Note has a line break"),
        ({"extra_headers": {INJECTED: "x"}}, "not a header's name"),
        ({"rcpt_options": [INJECTED]}, "an SMTP option has a line break"),
        ({"recipients": [f"{ANN}, bo@example.com"]}, "its own list item"),
        ({"recipients": [f"Ann <{ANN}>; Bo <bo@example.com>"]}, "its own list item"),
        ({"recipients": [None]}, "not one address"),
        ({"recipients": []}, "no recipient"),
        ({"charset": "utf-9"}, "charset 'utf-9' is unknown"),
        ({"date": "today"}, "Pass a timestamp"),
    ],
)
def test_what_could_not_be_sent_is_refused_at_dispatch(fake, fields, problem):
    with pytest.raises(DispatchError, match=problem):
        SendMail(Message(**{"recipients": [ANN]} | fields)).dispatch()
    fake.assert_nothing_dispatched()


@pytest.mark.parametrize(
    ("attachment", "problem"),
    [
        ({"filename": INJECTED}, "a file name has a line break"),
        ({"content_type": "pdf"}, "not a content type"),
        ({"data": io.BytesIO()}, "Pass its bytes"),
        ({"data": bytes(800_000)}, "raise QUEUE_MAX_PAYLOAD"),
    ],
)
def test_a_bad_attachment_is_refused_at_dispatch(fake, attachment, problem):
    message = Message(recipients=[ANN])
    message.attach(**{"data": b"%PDF"} | attachment)
    with pytest.raises(DispatchError, match=problem):
        SendMail(message).dispatch()


def test_a_missing_sender_names_its_setting(make_fake, smtp):
    make_fake(smtp, MAIL_DEFAULT_SENDER=None)
    with pytest.raises(DispatchError, match="MAIL_DEFAULT_SENDER"):
        SendMail(Message(recipients=[ANN])).dispatch()


def test_a_message_that_writes_its_own_bytes_is_refused(fake):
    class Signed(Message):
        def as_bytes(self):
            return b"DKIM-Signature: ...\r\n" + super().as_bytes()

    with pytest.raises(DispatchError, match="Signed overrides as_bytes"):
        SendMail(Signed(recipients=[ANN])).dispatch()
