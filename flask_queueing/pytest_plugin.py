"""The `fake_queue` fixture. pytest finds it by itself."""

from collections.abc import Iterator

import pytest
from flask import Flask

from .runtime import EXTENSION
from .testing import Fake, faking


@pytest.fixture
def fake_queue(app: Flask) -> Iterator[Fake]:
    """`queue.fake()` around the test, for the app that your `app` fixture gives."""
    with faking(app.extensions[EXTENSION]) as fake:
        yield fake
