import pytest

from sample_app import create_app


@pytest.mark.parametrize(
    ("name", "value"), [("SECRET_KEY", ""), ("MAIL_PORT", "smtp"), ("SHOP_URL", "shop.example")]
)
def test_it_refuses_to_start_on_a_bad_setting(monkeypatch, name, value):
    monkeypatch.setenv("SECRET_KEY", "for tests only")
    monkeypatch.setenv(name, value)
    with pytest.raises(SystemExit, match=name):
        create_app()


@pytest.mark.parametrize("page", ["/inbox/", "/demo/switch/mail/down", "/demo/accounting"])
def test_the_demo_is_not_part_of_the_shop(client, page):
    assert client.get(page).status_code == 404
