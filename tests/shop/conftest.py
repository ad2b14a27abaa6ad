import pytest

from sample_app import create_app
from sample_app.extensions import db, queue
from tests.shop.forms import fill_in
from tests.shop.smtp import SmtpServer
from tests.support.browser import chromium


@pytest.fixture
def smtp():
    with SmtpServer() as server:
        yield server


@pytest.fixture
def make_app(tmp_path, smtp):
    """The shop in this process, with CSRF protection on and mail really sent."""
    apps = []

    def make_app(**settings):
        defaults = {
            "SECRET_KEY": "for tests only",
            "SHOP_URL": "http://localhost",
            "DATABASE_URL": f"sqlite:///{tmp_path / 'shop.db'}",
            "QUEUE_CONNECTION": "database",
            **smtp.settings,
        }
        apps.append(app := create_app(**defaults | settings))
        with app.app_context():
            db.create_all()
        return app

    yield make_app
    for app in apps:
        with app.app_context():
            db.engine.dispose()


@pytest.fixture
def app(make_app):
    return make_app()


@pytest.fixture
def fake(app):
    with app.app_context(), queue.fake() as fake:
        yield fake


@pytest.fixture
def submit(app, fake):
    """Fills in the form, sends it, and gives the page that follows."""
    client = app.test_client()

    def submit(**answers):
        return client.post(
            "/", data=fill_in(client.get("/").text, **answers), follow_redirects=True
        )

    return submit


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        yield context.new_page()
