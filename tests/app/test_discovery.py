"""Finding an app's listeners at start-up, and never failing in silence."""

import importlib
import sys
import uuid

import pytest

from flask_queueing.app.runtime import EXTENSION
from flask_queueing.errors import ConfigurationError, DefinitionError

APP = """
from flask import Flask
from flask_queueing import Queueing

def create_app(**settings):
    app = Flask(__name__)
    app.config.update({"QUEUE_CONNECTION": "sync"} | settings)
    Queueing(app)
    return app
"""
EVENTS = """
from flask_queueing import Event

class Placed(Event): ...
class Unheard(Event): ...
"""


def listener(name="Mail", parameter="event: Placed"):
    return f"""from __future__ import annotations
from flask_queueing import Listener
from PACKAGE.events import Placed
class {name}(Listener):
    def handle(self, {parameter}): ...
"""


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Write a package of its own with these files, and give its app's listeners by event."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def start(files, name=None, discover=None):
        name = name or f"shop_{uuid.uuid4().hex}"
        for path, text in ({"__init__.py": APP, "events.py": EVENTS} | files).items():
            (file := tmp_path / name / path).parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text.replace("PACKAGE", name))
        importlib.invalidate_caches()
        modules = discover and discover.replace("PACKAGE", name)
        app = importlib.import_module(name).create_app(QUEUE_DISCOVER=modules)
        return {
            event.__name__: [subscription.name for subscription in subscriptions]
            for event, subscriptions in app.extensions[EXTENSION].subscriptions.map().items()
            if event.__module__.startswith("shop_")
        }

    return start


def test_modules_and_folders_are_found_at_any_depth(start):
    files = {
        "listeners/__init__.py": "",
        "listeners/__main__.py": "raise SystemExit",
        "listeners/a.py": listener("A"),
        "listeners/no_init/deeper/b.py": listener("B"),
        "elsewhere.py": listener("NotImported"),
    }
    assert start(files) == {"Placed": ["A", "B"], "Unheard": []}


def test_two_apps_do_not_hear_each_others_listeners(start):
    assert start({"listeners.py": listener("Mine")})["Placed"] == ["Mine"]
    assert start({"listeners.py": listener("Yours")}) == {"Placed": ["Yours"], "Unheard": []}


def test_the_setting_names_other_modules(start):
    files = {"billing.py": listener("Bill"), "listeners.py": listener()}
    assert start(files, discover="PACKAGE.billing")["Placed"] == ["Bill"]
    with pytest.raises(ConfigurationError, match=r"QUEUE_DISCOVER names '\w+\.biling'"):
        start(files, discover="PACKAGE.biling")


def test_no_cache_hides_a_listener_that_came_with_a_deploy(start):
    name = f"shop_{uuid.uuid4().hex}"
    assert start({"listeners/a.py": listener("A")}, name)["Placed"] == ["A"]
    assert start({"listeners/b.py": listener("B")}, name)["Placed"] == ["A", "B"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (listener(parameter="event"), r"listeners\.py:5: .*Annotate it"),
        (listener(parameter="event: Plased"), r"listeners\.py:5: .*'Plased'.*Check the spelling"),
        (listener(parameter="event: dict"), r"listeners\.py:5: .*Derive it from Event"),
        ("\nimport no_such_library", r"listeners\.py:2: .*failed to import.*no_such_library"),
        ("\n\ndef broken(:", r"listeners\.py:3: .*SyntaxError"),
    ],
    ids=["missing", "misspelt", "not an event", "import", "syntax"],
)
def test_a_listener_that_could_not_run_stops_the_start(start, source, message):
    with pytest.raises((DefinitionError, ConfigurationError), match=message) as raised:
        start({"listeners.py": source})
    assert str(raised.value).count("listeners.py:") == 1
