from contextlib import ExitStack

import pytest
from flask import Flask
from flask_mail import Mail

from flask_queueing import Queueing
from tests.mail.server import FussyServer


@pytest.fixture
def smtp():
    with FussyServer() as server:
        yield server


@pytest.fixture
def make_fake(tmp_path):
    """`make_fake(server, **settings)`: the fake queue of an app that really sends its mail."""
    with ExitStack() as stack:

        def make_fake(server, **settings):
            app = Flask("mail_app", instance_path=str(tmp_path))
            app.config.update(server.settings, MAIL_DEFAULT_SENDER="shop@example.com")
            app.config.update(settings, SECRET_KEY="for tests only")
            Mail(app)
            queue = Queueing(app)
            stack.enter_context(app.app_context())
            return stack.enter_context(queue.fake())

        yield make_fake


@pytest.fixture
def fake(make_fake, smtp):
    return make_fake(smtp)
