"""Released code, taken from git."""

import compileall
import os
import subprocess
import tomllib

from tests.support import QueueCli
from tests.support.cli import ROOT


class Release:
    """The package and the shop as they were at `commit`, unpacked into `folder`."""

    def __init__(self, commit, folder):
        self.folder = folder
        self.commit = _run("git", "rev-parse", "--verify", f"{commit}^{{commit}}").decode().strip()
        archive = _run("git", "archive", commit, "flask_queueing", "sample_app", "pyproject.toml")
        _run("tar", "-x", "-C", folder, input=archive)
        self._write_metadata()
        compileall.compile_dir(folder, quiet=1)

    def cli(self, app, env):
        """Commands that run this release. The tests' own modules still come from the checkout."""
        path = os.pathsep.join([str(self.folder), str(ROOT)])
        # Flask puts the working folder ahead of PYTHONPATH, so that must not be the checkout.
        return QueueCli(app, env | {"PYTHONPATH": path}, cwd=self.folder)

    def _write_metadata(self):
        """Without it, Flask would look for today's entry point in the released code."""
        project = tomllib.loads((self.folder / "pyproject.toml").read_text())["project"]
        name, version = project["name"], project["version"]
        command = project["entry-points"]["flask.commands"]["queue"]
        (info := self.folder / f"flask_queueing-{version}.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
        (info / "entry_points.txt").write_text(f"[flask.commands]\nqueue = {command}\n")


def _run(*command, input=None):
    done = subprocess.run(command, input=input, cwd=ROOT, capture_output=True)
    assert done.returncode == 0, f"{done.stderr.decode()}This needs a clone with its history."
    return done.stdout
