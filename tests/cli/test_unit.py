import configparser
import signal
import subprocess
import sys

import pytest

from tests.cli.helpers import copy_project, queue_hold
from tests.support import wait_for

pytest_plugins = ["tests.support.site_fixtures"]


@pytest.fixture
def project(tmp_path):
    """Behind a link, as releases are, and with a name that needs quoting."""
    (link := tmp_path / "100% current").symlink_to(copy_project(tmp_path / "release"))
    return link


def test_the_systemd_unit_lets_the_longest_job_finish(shell, project, tmp_path):
    env = {"PWD": project, "FLASK_SECRET_KEY": "hunter2"}
    text = shell.run("unit", "systemd", "--queue", "mail, default", env=env).stdout

    (unit := configparser.ConfigParser()).read_string(text.replace(" %i", ""))
    service = unit["Service"]
    assert service["ExecStart"].endswith('flask --app shop queue work --queue "mail, default"')
    assert service["WorkingDirectory"] == str(project)
    assert (service["KillMode"], service["Restart"]) == ("mixed", "always")
    assert 300 < int(service["TimeoutStopSec"]) < 600
    assert "FLASK_SECRET_KEY" in text
    assert "hunter2" not in text

    if sys.platform == "linux":
        (path := tmp_path / "shop-worker@.service").write_text(text)
        command = ["systemd-analyze", "verify", str(path.with_name("shop-worker@1.service"))]
        verdict = subprocess.run(command, capture_output=True, text=True, check=False)
        assert verdict.returncode == 0, verdict.stderr
        assert "shop-worker" not in verdict.stderr  # A line that it ignores is only a warning.


def test_a_linked_folder_is_passed_on_to_the_worker(cli, tmp_path, monkeypatch):
    (link := tmp_path / "current").symlink_to(tmp_path)
    monkeypatch.chdir(link)
    monkeypatch.setenv("PWD", str(link))
    assert f'Environment=PYTHONUNBUFFERED=1 "PWD={link}"\n' in cli("unit", "systemd")
    assert f'PYTHONUNBUFFERED="1",PWD="{link}"\n' in cli("unit", "supervisor")


def test_the_workers_own_timeout_counts_too(cli):
    assert "stopwaitsecs=7230\n" in cli("unit", "Supervisor", "--timeout", "2 hours")


def test_text_that_would_add_a_line_to_the_file_is_refused(cli):
    assert "plain --name" in cli.error("unit", "systemd", "--user", "a\nExecStartPre=x")
    assert "no way to quote" in cli.error("unit", "systemd", "--queue", "a\nb")


def test_supervisord_restarts_a_worker_and_stops_it_without_cutting_its_job_short(
    site, cli, shell, project, tmp_path
):
    program = shell.run("unit", "supervisor", env={"PWD": project}).stdout
    log = tmp_path / "worker.log"
    (config := tmp_path / "supervisord.conf").write_text(
        "[supervisord]\nnodaemon=true\nlogfile=%(here)s/log\npidfile=%(here)s/pid\n"
        f"childlogdir=%(here)s\n{program}stdout_logfile={log}\n"
    )
    log.touch()
    daemon = shell.spawn("supervisord", "-c", config)

    def wait_for_log(text):
        wait_for(lambda: text in log.read_text(), explain=lambda: f"{daemon}{log.read_text()}")

    wait_for_log("is listening")
    cli("restart")
    wait_for_log("a restart was asked for")
    gate = queue_hold(site, tmp_path / "gate")
    wait_for_log("starts gate")
    daemon.send_signal(signal.SIGTERM)
    wait_for_log("Finishing the current job")
    gate.touch()

    assert daemon.wait() == 0
    assert "ends gate" in log.read_text()
    assert "stopped: shop-worker-0 (exit status 0)" in daemon.output
    assert site.counts() == {}
