"""Settings as hosts and people write them."""

import re

import pytest

from sample_app.config import read_settings
from sample_app.extensions import db, queue
from tests.shop.forms import fill_in
from tests.shop.orders import add_order


@pytest.fixture
def read(monkeypatch):
    def read(**variables):
        with monkeypatch.context() as patch:
            patch.setattr("os.environ", {"SECRET_KEY": "for tests only"} | variables)
            return read_settings({})

    return read


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"MAIL_PORT": "", "MAIL_USE_TLS": " "}, ("127.0.0.1", 25, False, False)),
        ({"MAIL_SERVER": " mail.example:587\r"}, ("mail.example", 587, True, False)),
        ({"MAIL_SERVER": "smtps://mail.example/"}, ("mail.example", 465, False, True)),
        ({"MAIL_PORT": '"465"', "MAIL_USE_TLS": "True"}, ("127.0.0.1", 465, False, True)),
        ({"MAIL_USE_TLS": "YES"}, ("127.0.0.1", 587, True, False)),
        ({"MAIL_PORT": " 587 ", "MAIL_USE_TLS": "off"}, ("127.0.0.1", 587, False, False)),
    ],
)
def test_the_mail_server(read, variables, expected):
    names = "MAIL_SERVER", "MAIL_PORT", "MAIL_USE_TLS", "MAIL_USE_SSL"
    assert tuple(map(read(**variables).get, names)) == expected


def test_passwords_lose_only_their_line_end(read):
    settings = read(
        OFFICE_PASSWORD=' "a b"\r\n', DATABASE_URL="'postgres://shop:p@ss@db.example/shop'\n"
    )
    assert settings["OFFICE_PASSWORD"] == ' "a b"'
    url = settings["SQLALCHEMY_DATABASE_URI"]
    assert (url.password, url.host) == ("p@ss", "db.example")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("DATABASE_URL", "shop.db"),
        ("DATABASE_URL", "postgress://shop:hunter2@db.example/shop"),
        ("DATABASE_URL", "postgres://shop:hunter2@db.example:port/shop"),
        ("DATABASE_URL", "postgresql+pg8000://shop:hunter2@db.example/shop"),
        ("SHOP_URL", "https://shop.example:port"),
        ("ACCOUNTING_URL", "books.example"),
        ("MAIL_SERVER", "https://mail.example"),
        ("MAIL_PORT", "70000"),
        ("MAIL_USE_TLS", "maybe"),
        ("MAIL_TIMEOUT", "-1"),
    ],
)
def test_a_setting_that_cannot_be_read_is_named(read, name, value):
    with pytest.raises(SystemExit, match=name) as refusal:
        read(**{name: value})
    assert "hunter2" not in str(refusal.value)


@pytest.mark.stores("sqlite", "postgresql", "mariadb")
def test_a_database_url_needs_no_driver_and_its_orders_can_be_searched(make_app, store):
    url = re.sub(r"\+\w+", "", store.database_url, count=1).replace("postgresql", "postgres", 1)
    app = make_app(DATABASE_URL=url, OFFICE_IS_OPEN=True)
    with app.app_context():
        add_order(name="100% Ann_Lee")
        number = add_order(name="Екатерина Соколова", invoice_pdf=bytes(300_000)).number
        db.session.close()

    def found(typed):
        page = app.test_client().get("/office/", query_string={"search": typed, "orders": "9" * 30})
        assert page.status_code == 200
        return re.findall("<bdi>(.)", page.text)

    for typed in number, f" No. {number}", "#2", "۲", "Order 2", "СОКОЛОВА екатерина", "\0кат":
        assert found(typed) == ["Е"], typed
    assert found("<ANN@example.com>") == found("main street") == ["Е", "1"]
    assert found("%") == found("_") == ["1"]
    assert found("(.*[\\") == found("1999-0002") == found("9" * 30) == []


@pytest.mark.parametrize("proxy_passes", ["/tea", ""], ids=["with the path", "without it"])
def test_every_link_keeps_the_path_of_shop_url(make_app, smtp, proxy_passes):
    app = make_app(SHOP_URL=" HTTP://Localhost/tea/ ", OFFICE_IS_OPEN=True)
    browser = app.test_client(use_cookies=False)
    form = browser.get(f"{proxy_passes}/", base_url="http://localhost")
    cookie = {"Cookie": form.headers["Set-Cookie"].partition(";")[0]}
    with app.app_context(), queue.fake() as fake:
        placed = browser.post(
            f"{proxy_passes}/", "http://localhost", data=fill_in(form.text), headers=cookie
        )
        fake.drain()

    assert placed.location.startswith("/tea/orders/")
    for _, mail in smtp.mails:
        assert f"http://localhost{placed.location}" in mail.get_body().get_content()
    for path in "/", placed.location.removeprefix("/tea"), "/office/", "/queue/":
        page = browser.get(proxy_passes + path, base_url="http://localhost")
        links = re.findall(r'(?:href|src|action)="(/[^"]*)', page.text)
        assert page.status_code == 200
        assert links and all(link.startswith("/tea/") for link in links)
