"""`python shop/app.py` and `flask --app shop/app.py` agree on what the jobs are called."""

import os
import subprocess
import sys

import msgspec

from flask_queueing import Job
from flask_queueing.format.payload import Payload
from tests.support.cli import ROOT
from tests.support.payloads import new_job
from tests.support.site import ran

pytest_plugins = ["tests.support.site_fixtures"]

SCRIPT = """
from flask_queueing import Job
from flask_queueing.jobs.spec import specs

class Touch(Job):
    def handle(self): ...

if __name__ == "__main__":
    import app  # as a module beside the script would
    print(*[name for name in specs if name.endswith("Touch")])
"""


def test_a_script_inside_a_package_names_its_jobs_as_a_worker_does(tmp_path):
    (folder := tmp_path / "shop" / "web").mkdir(parents=True)
    for package in (folder, folder.parent):
        (package / "__init__.py").touch()
    (folder / "app.py").write_text(SCRIPT)
    command, env = [sys.executable, "app.py"], os.environ | {"PYTHONPATH": str(ROOT)}
    output = subprocess.check_output(command, cwd=folder, env=env, text=True)
    assert output.split() == ["shop.web.app:Touch"]


def test_a_name_without_its_package_is_found_if_one_job_fits(site):
    def define(package):
        attributes = {"__module__": f"{package}.script", "handle": lambda _: ran.append(package)}
        return type("Touch", (Job,), attributes)

    def run_stored_job():
        site.driver.push([new_job(Payload(1, "script:Touch", msgspec.Raw(b"{}")), "")])
        return site.work()

    define("bakery")
    assert (run_stored_job(), ran) == (["done"], ["bakery"])
    define("dairy")
    assert (run_stored_job(), ran) == (["waiting"], ["bakery"])
