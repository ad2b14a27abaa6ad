import sys

import pytest
from flask import Flask

from flask_queueing import Queueing
from flask_queueing.cli.scaffold import class_name_from
from tests.cli.helpers import Commands

pytest_plugins = ["tests.support.site_fixtures"]


def test_what_is_made_is_discovered_and_lint_clean(shell, project):
    jobs = project / "shop/jobs.py"
    before = jobs.read_text()
    for args in (
        ["job", "send invoice"],
        ["listener", "Confirm", "--queued", "--event", "order_placed"],
    ):
        shell.run("make", *args)

    assert jobs.read_text().startswith(before)
    assert "class SendInvoice(Job):" in jobs.read_text()
    (listener,) = shell.run("events", "--json").json()[1]["listeners"]
    assert listener["file"] == str(project / "shop/listeners/confirm.py")
    rules = ["--select", "ANN,B,E,F,I,N,UP", "--line-length", 100, "shop/listeners", jobs]
    for ruff in (["check", "--isolated", *rules], ["format", "--isolated", "--check", *rules[2:]]):
        assert (process := shell.spawn("ruff", *ruff)).wait() == 0, process.output


@pytest.fixture
def bare_app(tmp_path, monkeypatch, request):
    """Commands for an app with no jobs, events or listeners yet."""
    monkeypatch.syspath_prepend(tmp_path)
    request.addfinalizer(lambda: sys.modules.pop("made_tasks", None))

    class Bare:
        def __init__(self, **settings):
            self.app = Flask("made", root_path=str(tmp_path))
            self.app.config.update(settings)
            Queueing(self.app)

    return lambda **settings: Commands(Bare(**settings))


@pytest.mark.parametrize("kind", ["job", "event", "listener"])
def test_a_file_is_never_overwritten(bare_app, tmp_path, kind):
    cli = bare_app()
    cli("make", kind, "PDFReady")
    path = tmp_path / f"{kind}s/pdf_ready.py"
    assert f"class PDFReady({kind.title()}):" in path.read_text()
    path.write_text("mine")

    assert "exists already" in cli.error("make", kind, "pdf-ready")
    assert path.read_text() == "mine"


def test_queue_discover_decides_where_it_goes(bare_app, tmp_path):
    assert "QUEUE_DISCOVER is empty" in bare_app(QUEUE_DISCOVER=[]).error("make", "job", "Resize")
    (module := tmp_path / "made_tasks.py").write_bytes(b"class Taken: ...\r\n")
    cli = bare_app(QUEUE_DISCOVER=["made_tasks"])

    assert "exists already" in cli.error("make", "job", "Taken")
    assert "make event Nope" in cli.error("make", "listener", "Hear", "--event", "Nope")
    cli("make", "job", "Resize")
    assert b"class Taken: ...\r\n\r\n\r\nclass Resize(Job):\r\n" in module.read_bytes()


@pytest.mark.parametrize(
    "typed",
    [
        "SendInvoice",
        "sendInvoice",
        " send invoice ",
        "send-invoice",
        "SEND_INVOICE",
        "send_invoice.py",
    ],
)
def test_a_name_is_read_however_it_is_typed(typed):
    assert class_name_from(typed) == "SendInvoice"


@pytest.mark.parametrize("typed", ["", "2fast", "../Out", "a.b", "class", "None", "Job", "x" * 300])
def test_a_name_that_cannot_be_a_class_is_refused(bare_app, tmp_path, typed):
    assert "like SendInvoice" in bare_app().error("make", "job", typed)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("x = 1\n", "from flask_queueing import Job\nx = 1\n"),
        ('"""Doc."""\nimport os\n', '"""Doc."""\nimport os\nfrom flask_queueing import Job\n'),
        ("from flask_queueing import Job\n", "from flask_queueing import Job\n"),
    ],
)
def test_a_missing_import_goes_below_the_others(bare_app, tmp_path, before, after):
    (module := tmp_path / "made_tasks.py").write_text(before)
    bare_app(QUEUE_DISCOVER=["made_tasks"])("make", "job", "Resize")
    assert module.read_text().startswith(f"{after}\n\nclass Resize(Job):")
