"""The sample shop on a store, with a real mail server."""

from contextlib import contextmanager

from sample_app import create_app
from sample_app.extensions import db

APP = "sample_app"


def shop_settings(store, smtp):
    """For `open_shop`, and for the environment of a worker."""
    return smtp.settings | {
        "SECRET_KEY": "for tests only",
        "SHOP_URL": "http://localhost",
        "DATABASE_URL": store.database_url,
        "QUEUE_CONNECTION": "database",
    }


@contextmanager
def open_shop(settings):
    app = create_app(**settings)
    try:
        yield app
    finally:
        with app.app_context():
            db.engine.dispose()
