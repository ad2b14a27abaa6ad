import signal

from tests.cli.helpers import edit, queue_hold
from tests.support import wait_for

pytest_plugins = ["tests.support.site_fixtures"]


def test_reload_lets_the_job_finish_and_outlives_a_syntax_error(site, shell, project, tmp_path):
    jobs, gate = project / "shop/jobs.py", queue_hold(site, tmp_path / "a")
    worker = shell.work("--reload")
    worker.wait_for_output("first release starts a")

    edit(jobs, '"first"', '"second" (')
    worker.wait_for_output("Finishing the current job")
    later = queue_hold(site, tmp_path / "b")
    gate.touch()
    worker.wait_for_output("Waiting for a change")
    assert "first release ends a" in worker.stdout
    assert "SyntaxError" in worker.stderr

    edit(jobs, '"second" (', '"second"')
    worker.wait_for_output("second release starts b")
    worker.interrupt()
    worker.wait_for_output("Finishing the current job", times=2)
    later.touch()
    assert worker.wait() == 0
    assert "second release ends b" in worker.stdout
    assert site.counts() == {}


def test_reload_starts_on_broken_code_and_watches_an_app_that_lies_elsewhere(
    shell, project, tmp_path
):
    edit(app := project / "shop/__init__.py", "db = SQLAlchemy()", "db = SQLAlchemy(")
    (elsewhere := tmp_path / "elsewhere").mkdir()
    shell.cwd = elsewhere
    worker = shell.work("--reload", env={"FLASK_APP": project / "shop"})
    worker.wait_for_output("Waiting for a change")

    edit(app, "db = SQLAlchemy(", "db = SQLAlchemy()")
    worker.wait_for_output("is listening")
    worker.send_signal(signal.SIGKILL)
    wait_for(lambda: not worker.descendants())


def test_a_second_signal_hands_the_job_back(site, shell, tmp_path):
    queue_hold(site, tmp_path / "never")
    worker = shell.work("--reload")
    worker.wait_for_output("starts never")

    worker.interrupt()
    worker.wait_for_output("Finishing the current job")
    worker.interrupt()
    assert worker.wait() == 0
    assert site.counts() == {"queued": 1}
