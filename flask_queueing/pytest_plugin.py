"""The `fake_queue` fixture. pytest finds it by itself."""

from collections.abc import Iterator

import pytest
from flask import Flask

from .app.runtime import current_runtime
from .testing import Fake


@pytest.fixture
def fake_queue(app: Flask) -> Iterator[Fake]:
    """`queue.fake()` around the test, for the app that your `app` fixture gives."""
    with app.app_context():
        runtime = current_runtime()
    with Fake(runtime).installed() as fake:
        yield fake
