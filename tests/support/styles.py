"""Running tests that are written for Flask-SQLAlchemy on an app of another style.

The app gets the other style's engine and session, and nothing of Flask-SQLAlchemy. The tests' `db`
keeps its models, and its `session` and `engine` lead to the app's.
"""

import flask_sqlalchemy_lite
import sqlalchemy as sa
from flask import g
from sqlalchemy.orm import scoped_session, sessionmaker

from flask_queueing import Queueing

CLASSIC, LITE, PLAIN = STYLES = ("flask-sqlalchemy", "lite", "plain")


def set_up_style(style, app, db, patch):
    url = app.config.pop("SQLALCHEMY_DATABASE_URI")
    queue, engine, sessions = {LITE: _lite, PLAIN: _plain}[style](app, url, db.Model)
    db._app_engines[app] = {None: engine}
    patch.setattr(db, "session", sessions)
    return queue


def _lite(app, url, models):
    app.config["SQLALCHEMY_ENGINES"] = {"default": url}
    lite = flask_sqlalchemy_lite.SQLAlchemy(app)
    with app.app_context():
        engine, sessions = lite.engine, scoped_session(lite.sessionmaker)
    sessions.registry = _SessionsOfLite(lite)
    return Queueing(app, lite, models=models), engine, sessions


class _SessionsOfLite:
    def __init__(self, lite):
        self._lite = lite

    def __call__(self):
        return self._lite.session

    def has(self):
        return True

    def clear(self):
        g.pop("_sqlalchemy_sessions")


def _plain(app, url, models):
    """The engine and the teardown come after the queue, which is the harder order."""
    # Some tests push a second app context to get a second session.
    sessions = scoped_session(sessionmaker(), scopefunc=g._get_current_object)
    queue = Queueing(app, session=sessions, models=models)
    in_memory = {"poolclass": sa.StaticPool, "connect_args": {"check_same_thread": False}}
    engine = sa.create_engine(url, **in_memory if url == "sqlite://" else {})
    sessions.session_factory.configure(bind=engine)
    app.teardown_appcontext(lambda _: sessions.remove())
    return queue, engine, sessions
