"""The Flask app that every queue under test is added to."""

import os

from flask import Flask
from flask_sqlalchemy import SQLAlchemy

from .board import VARIABLE, Board

board = Board(os.environ[VARIABLE])
app = Flask(__name__)
app.config.from_prefixed_env()
db = SQLAlchemy(app)

redis_url = app.config.get("QUEUE_REDIS_URL")
database_url = app.config["SQLALCHEMY_DATABASE_URI"].replace("+psycopg", "")


def work(number):
    """The whole job, for a queue that does not open an app context itself."""
    with app.app_context():
        board.stamp(number)
