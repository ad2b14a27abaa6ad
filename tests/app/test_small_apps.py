"""The smallest app in each style, as the manual shows it, with a real worker."""

import sqlite3
from contextlib import closing

import pytest

IMPORTS = """
from flask import Flask
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from flask_queueing import Job, Queueing


class Base(DeclarativeBase):
    pass


app = Flask(__name__)
"""
SET_UPS = {
    "flask-sqlalchemy": """
from flask_sqlalchemy import SQLAlchemy

db = SQLAlchemy(model_class=Base)
queue = Queueing()

app.config["SQLALCHEMY_DATABASE_URI"] = "sqlite:///app.sqlite3"
db.init_app(app)
queue.init_app(app, db)
""",
    "lite": """
from flask_sqlalchemy_lite import SQLAlchemy

app.config["SQLALCHEMY_ENGINES"] = {"default": "sqlite:///app.sqlite3"}
db = SQLAlchemy(app)
queue = Queueing(app, db, models=Base)
""",
    "plain, with the queue elsewhere": """
from sqlalchemy import create_engine
from sqlalchemy.orm import scoped_session, sessionmaker

engine = create_engine("sqlite:///app.sqlite3")
db_session = scoped_session(sessionmaker(engine))
app.config["QUEUE_DATABASE_URL"] = "sqlite:///jobs.sqlite3"
queue = Queueing(app, session=db_session, models=Base)


@app.teardown_appcontext
def remove_session(error):
    db_session.remove()
""",
}
THE_REST = """

class User(Base):
    __tablename__ = "users"
    id: Mapped[int] = mapped_column(primary_key=True)
    greetings: Mapped[int] = mapped_column(default=0)


class Welcome(Job):
    user: User

    def handle(self):
        self.user.greetings += 1


@app.post("/users")
def sign_up():
    SESSION.add(user := User())
    handle = Welcome(user).dispatch()
    SESSION.commit()
    return handle.id


if __name__ == "__main__":
    with app.app_context():
        Base.metadata.create_all(SESSION.get_bind())
    assert app.test_cli_runner().invoke(args="queue migrate").exit_code == 0
    assert app.test_client().post("/users").status_code == 200
"""


@pytest.mark.parametrize("kind", SET_UPS)
def test_a_view_queues_a_job_with_a_new_model_and_a_worker_runs_it(kind, tmp_path, queue_cli):
    session = "db_session" if "db_session" in SET_UPS[kind] else "db.session"
    (tmp_path / "small.py").write_text(
        IMPORTS + SET_UPS[kind] + THE_REST.replace("SESSION", session)
    )
    cli = queue_cli("small", cwd=tmp_path)
    web = cli.spawn("python", "small.py")
    assert web.wait() == 0, str(web)
    cli.run("work", "--stop-when-empty")

    (file,) = tmp_path.rglob("app.sqlite3")
    with closing(sqlite3.connect(file)) as connection:
        assert connection.execute("SELECT greetings FROM users").fetchall() == [(1,)]
