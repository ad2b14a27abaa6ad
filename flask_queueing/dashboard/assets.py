"""The styles, scripts and icon. Their addresses change with them, so a browser may keep them."""

from pathlib import Path

from flask import send_from_directory
from werkzeug.wrappers import Response

from ..support.ids import digest

_FOLDER = Path(__file__).with_name("static")
VERSION = digest(*(path.read_bytes() for path in sorted(_FOLDER.iterdir())))[:8]


def send(filename: str) -> Response:
    response = send_from_directory(_FOLDER, filename)
    response.headers["Cache-Control"] = "private, max-age=86400"
    return response
