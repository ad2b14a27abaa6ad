"""A name means one job, listener or event, or there is an error."""

import importlib
import sys
import uuid

import pytest

from flask_queueing import Event, Job, Listener, job
from flask_queueing.errors import DefinitionError
from tests.support.site import ran

pytest_plugins = ["tests.support.site_fixtures"]

HEAD = """
from flask import Flask
from flask_queueing import Event, Job, Listener, QueuedListener, Queueing, job

seen = []

class Placed(Event): ...

def new_app():
    app = Flask(__name__)
    app.config.update(QUEUE_CONNECTION="sync", QUEUE_DISCOVER=[])
    return app

def make(base, word, **attributes):
    def handle(self, event: Placed = None):
        seen.append(word)
    return type("Made", (base,), {"handle": handle, **attributes})
"""
WITHOUT_WRAPS = """
def logged(function):
    def wrapper():
        return function()
    return wrapper

@job
@logged
def charge(): ...

BETWEEN

@job
@logged
def refund(): ...
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Import a new module that has this source."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def load(source):
        name = f"names_{uuid.uuid4().hex}"
        (tmp_path / f"{name}.py").write_text(HEAD + source)
        importlib.invalidate_caches()
        return importlib.import_module(name)

    return load


@pytest.mark.parametrize("between", ["", "Queueing(new_app())"])
def test_two_functions_behind_one_wrapper_are_refused_on_import(load, between):
    with pytest.raises(DefinitionError, match=r"both called '.*wrapper'.*functools\.wraps"):
        load(WITHOUT_WRAPS.replace("BETWEEN", between))


@pytest.mark.parametrize("base", ["Job", "Event", "Listener", "QueuedListener"])
def test_classes_from_a_loop_are_refused_on_import(load, base):
    with pytest.raises(DefinitionError, match=r"both called '\w+:Made'. Give each its own"):
        load(f"made = [make({base}, word) for word in 'ab']")


def test_classes_from_a_loop_all_work_once_they_have_names(load):
    module = load("""
jobs = [make(Job, word, job_name=f"{__name__}.{word}") for word in "ab"]
for word in "cd":
    make(QueuedListener, word, job_name=f"{__name__}.{word}")
for word in "ef":
    make(Listener, word, __qualname__=word)
Queueing(app := new_app())
""")
    with module.app.app_context():
        for cls in [*module.jobs, module.Placed]:
            cls().dispatch()
    assert module.seen == list("abcdef")


@pytest.mark.parametrize("base", ["Listener", "QueuedListener"])
@pytest.mark.parametrize("steps", ["LOOP; Queueing(new_app())", "Queueing(new_app()); LOOP"])
def test_an_app_factory_cannot_lose_a_listener(load, base, steps):
    steps = steps.replace("LOOP", f"[make({base}, word) for word in 'ab']")
    module = load(f"def create_app(): {steps}")
    with pytest.raises(DefinitionError, match="both called"):
        module.create_app()


def test_what_has_lost_its_name_cannot_be_dispatched(site):
    def make(word):
        @job
        def say():
            ran.append(word)

        class Said(Event): ...

        return say, Said

    (first, first_event), (second, _) = make("first"), make("second")
    for use in (
        first.dispatch,
        first_event().dispatch,
        lambda: site.queue.schedule(first.bind(), every=60),
    ):
        with pytest.raises(DefinitionError, match="both called"):
            use()
    second.dispatch()
    site.work()
    assert ran == ["second"]


@pytest.mark.parametrize("steps", ["DEFINE; Queueing(app)", "Queueing(app); DEFINE"])
def test_an_app_factory_may_run_twice(load, steps):
    define = "app.job = make(Job, 'job', __qualname__='J'); make(Listener, 'heard')"
    module = load(f"""
def create_app():
    app = new_app()
    {steps.replace("DEFINE", define)}
    return app

apps = [create_app()]
apps.append(create_app())
""")
    for app in [*module.apps, module.create_app()]:
        with app.app_context():
            app.job().dispatch()
            module.Placed().dispatch()
    assert module.seen == ["job", "heard"] * 3


def test_a_module_may_be_reloaded(load, site):
    module = load("Made = make(Job, 'ran')")
    old = module.Made
    importlib.reload(module)
    old().dispatch()
    assert (site.work(), module.seen) == (["done"], ["ran"])


def test_a_test_may_define_its_classes_again(site):
    for word in "ab":

        class Pinged(Event): ...

        class Again(Job):
            text: str = word

            def handle(self):
                ran.append(self.text)

        class Hear(Listener):
            def handle(self, event: Pinged):
                Again().dispatch()

        Pinged().dispatch()
        site.work()
    assert ran == ["a", "b"]
