"""The system's Chromium, and a real web server for it to visit."""

import shutil
import threading
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright
from werkzeug.serving import make_server

from .waiting import PATIENCE

BROWSERS = (
    "chromium",
    "chromium-browser",
    "google-chrome",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
)


@contextmanager
def chromium():
    expect.set_options(timeout=PATIENCE * 1000)
    with sync_playwright() as playwright:
        program = next(filter(None, map(shutil.which, BROWSERS)))
        yield playwright.chromium.launch(executable_path=program)


@contextmanager
def serving(app):
    """Serve `app` on loopback, and give its address."""
    with make_server("127.0.0.1", 0, app, threaded=True) as server:
        server.daemon_threads = False  # Closing then waits for the requests that are under way.
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.port}"
        finally:
            server.shutdown()
