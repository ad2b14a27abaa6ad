"""The smallest app in each style, as the manual shows it, with a real worker."""

import re
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

IMPORTS = """
from flask import Flask
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from flask_queueing import Job, Queueing


class Base(DeclarativeBase):
    pass


app = Flask(__name__)
"""
# The manual marks these blocks `py`, because each makes a queue of its own.
MANUAL = (Path(__file__).parents[2] / "docs/databases.md").read_text()
FLASK_SQLALCHEMY, LITE, PLAIN = re.findall(r"```py\n(.*?)```", MANUAL, re.DOTALL)
SET_UPS = {
    "flask-sqlalchemy": FLASK_SQLALCHEMY,
    "lite": LITE,
    "plain, with the queue elsewhere": (
        f'app.config["QUEUE_DATABASE_URL"] = "sqlite:///jobs.sqlite3"\n{PLAIN}'
    ),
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
