import secrets

import pytest

from sample_app import create_app
from sample_app.extensions import db, mail, queue
from sample_app.models import Order


@pytest.fixture
def app(tmp_path):
    app = create_app(
        TESTING=True,  # Flask-Mail then records mail and sends none.
        SECRET_KEY="for tests only",
        SHOP_URL="https://shop.example",
        DATABASE_URL=f"sqlite:///{tmp_path / 'shop.db'}",
        OFFICE_PASSWORD="open sesame",
        ACCOUNTING_URL="",
        QUEUE_CONNECTION="database",
        WTF_CSRF_ENABLED=False,
    )
    with app.app_context():
        db.create_all()
        yield app
        db.session.remove()
        db.engine.dispose()


@pytest.fixture
def client(app):
    return app.test_client()


@pytest.fixture
def fake(app):
    with queue.fake() as fake:
        yield fake


@pytest.fixture
def outbox(app):
    with mail.record_messages() as outbox:
        yield outbox


@pytest.fixture
def mail_server_down(monkeypatch):
    def refuse(message):
        raise ConnectionRefusedError

    monkeypatch.setattr("sample_app.mailer.send_now", refuse)
    return monkeypatch


@pytest.fixture
def place_order(client, fake):
    """Posts the form, and returns the order that the shop then shows."""

    def place_order(**answers):
        form = {
            "nonce": secrets.token_hex(),
            "name": "Ann Lee",
            "email": "ann@example.com",
            "address": "1 Main Street",
            "sencha": "2",
        }
        token = client.post("/", data=form | answers).location.rpartition("/")[2]
        return db.session.scalars(db.select(Order).filter_by(token=token)).one()

    return place_order
