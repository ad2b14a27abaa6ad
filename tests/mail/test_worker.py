import pytest
from flask import current_app
from flask_mail import Message

from flask_queueing.mail import SendMail
from tests.mail.app import create_app
from tests.support import wait_for

ANN, BO = "ann@example.com", "bo@example.com"


@pytest.mark.stores("sqlite")
def test_a_worker_that_never_imported_the_job_runs_it(store, queue_cli, smtp):
    settings = store.settings | {"MAIL_PORT": smtp.port}
    cli = queue_cli("tests.mail.app", {f"APP_{name}": value for name, value in settings.items()})
    smtp.refusals[BO] = ["550 No such user"] * 2
    with create_app(**settings).app_context():
        db = current_app.extensions["sqlalchemy"]
        db.create_all()
        job = SendMail(Message("Hello", [ANN, BO], sender="shop@example.com")).dispatch()
        worker = cli.work()
        wait_for(lambda: job.state == "failed", explain=lambda: str(worker))
        db.engine.dispose()
    assert smtp.reached == [[ANN]]
