"""A small tea shop that mails its invoices from a queue. docs/tutorial.md walks through it."""

from typing import Any

from flask import Flask

from . import baskets, errors, formatting, mounting, office, review, schema, views
from .config import read_settings
from .extensions import csrf, db, mail, queue


def create_app(**overrides: Any) -> Flask:
    app = Flask(__name__)
    app.config.update(read_settings(overrides))
    app.logger.setLevel("INFO")

    db.init_app(app)
    queue.init_app(app)
    mail.init_app(app)
    csrf.init_app(app)
    for part in baskets, errors, formatting, mounting, review:
        part.init_app(app)
    with app.app_context():
        schema.upgrade_if_reachable()

    app.register_blueprint(views.blueprint)
    app.register_blueprint(office.blueprint, url_prefix="/office")
    app.register_blueprint(queue.dashboard(authorize=office.is_staff), url_prefix="/queue")

    @app.cli.command("init-db")
    def init_db() -> None:
        """Create the shop's tables and the queue's."""
        db.create_all()
        schema.upgrade()

    return app
