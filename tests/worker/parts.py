"""How jobs in other processes talk with a test: rows, a diary, and gates that the test opens."""

import json
import os
import time
from pathlib import Path

from flask import current_app
from flask_sqlalchemy import SQLAlchemy

db = SQLAlchemy()


class Row(db.Model):
    __tablename__ = "lab_rows"

    id = db.Column(db.Integer, primary_key=True)
    text = db.Column(db.String(100))


def lab_file(name):
    return Path(current_app.config["LAB"], name)


def note(subject, event, **details):
    """Unlike a row, a note outlasts a rollback."""
    origin = {"pid": os.getpid(), "supervisor": os.getppid(), "time": time.time()}
    line = json.dumps({"subject": subject, "event": event, **origin, **details}, default=repr)
    with lab_file("diary").open("a") as diary:
        diary.write(f"{line}\n")


def wait_at_gate(*names):
    while not any(lab_file(name).exists() for name in names):
        time.sleep(0.02)
