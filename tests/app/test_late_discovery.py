"""Finding `tasks` modules and those of blueprints, and leaving other people's code alone."""

import importlib
import sys
import uuid

import pytest
from flask import has_app_context

from flask_queueing.app.runtime import EXTENSION
from flask_queueing.errors import ConfigurationError

APP = """
from flask import Flask
from flask_queueing import Event, Queueing

queue, heard, apps = Queueing(), [], []

class Placed(Event): ...

def create_app(**settings):
    apps.append(app := Flask(__name__))
    app.config.update({"QUEUE_CONNECTION": "sync"} | settings)
    queue.init_app(app)
    with app.app_context():
        pass
    from PACKAGE.billing.views import blueprint
    app.register_blueprint(blueprint)
    return app
"""
BLUEPRINT = "from flask import Blueprint\nblueprint = Blueprint('billing', __name__)"
JOB = "from flask_queueing import job\n@job\ndef work(): print('It worked.')"
LISTENER = """
from .. import Placed, heard, queue

@queue.listen
def bill(event: Placed):
    heard.append("bill")
"""
USES_SLOW = "from .base import slow\n@slow\ndef work(): ..."
MICROBLOG = """
from PACKAGE import create_app

app = create_app()
app.app_context().push()

def export_posts():
    from flask_queueing import Job
"""


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Write a package of its own with these files, and import it."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(files):
        name = f"late_{uuid.uuid4().hex}"
        usual = {"__init__.py": APP, "billing/__init__.py": "", "billing/views.py": BLUEPRINT}
        for path, text in (usual | files).items():
            (file := tmp_path / name / path).parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text.replace("PACKAGE", name))
        importlib.invalidate_caches()
        return importlib.import_module(name)

    return write


def imported(package, **settings):
    with package.create_app(**settings).app_context():
        start = f"{package.__name__}."
        names = {name.removeprefix(start) for name in sys.modules if name.startswith(start)}
        return names - {"billing", "billing.views"}


def test_tasks_and_the_modules_of_a_later_blueprint_are_found(write):
    files = dict.fromkeys(["tasks.py", "billing/jobs.py", "billing/tasks/deep/a.py"], JOB)
    found = imported(write(files | {"billing/listeners.py": LISTENER, "billing/other.py": JOB}))
    assert found - {"billing.tasks", "billing.tasks.deep"} == {
        *("tasks", "billing.jobs", "billing.tasks.deep.a", "billing.listeners")
    }


def test_the_setting_replaces_them_too(write):
    assert imported(write({"tasks.py": JOB}), QUEUE_DISCOVER=[]) == set()


def test_the_first_event_finds_a_blueprint_that_came_after_its_app_context(write):
    package = write({"extra/views.py": BLUEPRINT, "extra/listeners.py": LISTENER})
    app = package.create_app()
    views = importlib.import_module(f"{package.__name__}.extra.views")
    with app.app_context():
        app.register_blueprint(views.blueprint, name="extra")
        package.Placed().dispatch()
    assert package.heard == ["bill"]


@pytest.mark.parametrize(
    ("base", "tasks"),
    [
        ("from flask_queueing import Job\nclass A(Job, abstract=True): ...\n"
         "class B(A, abstract=True): ...",
         "from .base import B\nclass Work(B):\n    def handle(self): ..."),
        ("from flask_queueing import job\nslow = job(queue='slow')",
         "from . import base\n@base.slow\ndef work(): ..."),
        ("from flask_queueing import job\ndef slow(f): return job(queue='slow')(f)",
         "from PACKAGE.base import *\n@slow\ndef work(): ..."),
        ("", "import flask_queueing as fq\ndef work(): ...\nwork = fq.job(work)"),
        ("", "from flask_queueing import job\ndef slow(f): return job(f)\n@slow\ndef work(): ..."),
        ("import flask_queueing as fq\ndef slow(f): return fq.job(f)", USES_SLOW),
        ("from flask_queueing import job\npreset = job(tries=2)\ndef inner(f): return preset(f)\n"
         "def slow(f): return inner(f)", USES_SLOW),
        ("from flask_queueing import job\nimport functools\n"
         "slow = functools.wraps(job)(lambda f: job(f))", USES_SLOW),
        ("from . import queue\ndef hears(f): return queue.listen(f)",
         "from . import Placed\nfrom .base import hears\n@hears\ndef work(event: Placed): ..."),
        ("from . import queue\nhears = queue.listen",
         "from . import Placed\nfrom .base import hears\n@hears\ndef work(event: Placed): ..."),
        ("from typing import *\nfrom flask_queueing import Job\n"
         "class A(Job, Generic[AnyStr], abstract=True): ...\nclass B(A[str], abstract=True): ...",
         "from .base import B\nclass Work(B):\n    def handle(self): ..."),
    ],
    ids=["base class", "preset", "decorator", "call", "local decorator", "decorator by module",
         "two decorators", "lambda", "own listen", "alias of listen", "generic base"],
)  # fmt: skip
@pytest.mark.parametrize("base_is_imported", [False, True])
def test_a_module_counts_however_it_reaches_the_queue(write, base, tasks, base_is_imported):
    package = write({"base.py": base, "tasks.py": tasks})
    if base_is_imported:
        importlib.import_module(f"{package.__name__}.base")
    assert "tasks" in imported(package)


@pytest.mark.parametrize(
    "source",
    [
        MICROBLOG,
        "from celery import shared_task\n@shared_task\ndef work(): ...",
        "from rq.decorators import job\n@job('default', connection=missing)\ndef work(): ...",
        "from PACKAGE import queue\nraise SystemExit\ndef work(): queue.find('1')",
        "print 'Python 2'",
    ],
    ids=["microblog", "celery", "rq", "only dispatches", "no syntax"],
)
def test_code_for_something_else_is_not_imported(write, source):
    package = write({"tasks.py": source, "billing/events.py": source})
    assert imported(package) == set()
    assert len(package.apps) == 1


@pytest.mark.parametrize("base_is_imported", [False, True])
def test_another_queue_that_is_set_up_beside_ours_is_left_alone(write, base_is_imported):
    base = (
        "from flask_queueing import Queueing\nqueue = Queueing()\n"
        "def make_app(app=None): return app and queue.init_app(app) and queue.listen(print)\n"
        "def task(f): return make_app() or f"
    )
    tasks = "from .base import make_app, task\nmake_app()\n@task\ndef work(): ..."
    package = write({"base.py": base, "tasks.py": tasks})
    if base_is_imported:
        importlib.import_module(f"{package.__name__}.base")
    assert "tasks" not in imported(package)


@pytest.mark.parametrize(
    "line", ["from .work import work", "from .work import *", "from . import work"]
)
def test_jobs_that_tasks_only_passes_on_are_found_without_it(write, line):
    assert imported(write({"tasks.py": line, "work.py": JOB})) == {"work"}


@pytest.mark.parametrize("options", ["", ", root_path='templates'"])
def test_tasks_are_found_in_the_apps_package_and_above_it(write, options):
    app = f"import flask, flask_queueing as fq\nfq.Queueing(app := flask.Flask(__name__{options}))"
    name = write({"web/app.py": app, "web/tasks.py": JOB, "tasks.py": JOB}).__name__
    with importlib.import_module(f"{name}.web.app").app.app_context():
        assert {f"{name}.tasks", f"{name}.web.tasks"} <= set(sys.modules)


def test_a_module_of_ours_may_import_the_app_and_push_its_context(write):
    wsgi = "from PACKAGE import create_app\napp = create_app()"
    tasks = f"from PACKAGE.wsgi import app\napp.app_context().push()\n{JOB}"
    package = write({"wsgi.py": wsgi, "tasks.py": tasks})
    app = importlib.import_module(f"{package.__name__}.wsgi").app
    assert app.test_client().get("/").status_code == 404
    assert f"{package.__name__}.tasks" in sys.modules
    assert not has_app_context()


def test_a_broken_module_of_ours_is_reported_and_stops_workers_and_events(write, caplog):
    app = write({"tasks.py": f"{JOB}\nimport no_such_library"}).create_app()
    assert app.test_client().get("/").status_code == 404
    assert caplog.text.count("could not be imported") == 1
    with pytest.raises(ConfigurationError, match=r"tasks\.py:4: .*no_such_library"):
        app.extensions[EXTENSION].subscriptions.all()


def test_a_worker_and_the_commands_see_them(write, queue_cli, tmp_path):
    wsgi = "from PACKAGE import create_app\napp = create_app(QUEUE_CONNECTION='database')"
    tasks = f"from PACKAGE import queue\n{JOB}\nqueue.schedule(work.bind(), every=0.2)"
    package = write({"wsgi.py": wsgi, "billing/tasks.py": tasks, "tasks.py": JOB})
    cli = queue_cli(f"{package.__name__}.wsgi", cwd=tmp_path)
    made, worker = cli.start("make", "job", "Sweep"), cli.work("--max-jobs", 1)
    assert (made.wait(), worker.wait()) == (0, 0)
    assert "It worked." in worker.output
    assert "class Sweep" in (tmp_path / package.__name__ / "tasks.py").read_text()
