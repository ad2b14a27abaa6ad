"""A file in which jobs note what they do. Unlike a table, it also shows work that rolled back."""

import json
from pathlib import Path

from flask import current_app

import flask_queueing


def note(text):
    """Add a line, with the folder of the code that this process runs."""
    code = Path(flask_queueing.__file__).parents[1]
    with _path().open("a") as file:
        file.write(json.dumps([text, str(code)]) + "\n")


def notes(by=None):
    """The lines so far, or only those noted by the code in the folder `by`."""
    # What follows the last line break is empty, or is still being written.
    *lines, _ = _path().read_text().split("\n") if _path().exists() else [""]
    return [text for text, code in map(json.loads, lines) if by is None or by.samefile(code)]


def _path():
    return Path(current_app.config["FOLDER"], "diary")
