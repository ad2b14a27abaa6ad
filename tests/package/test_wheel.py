"""The wheel, in an environment that holds nothing else and knows nothing of this checkout."""

import json
import os
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[2]

APP = """
from pathlib import Path

from flask import Flask
from flask_queueing import Queueing, job

app = Flask(__name__)
queue = Queueing(app)
app.register_blueprint(queue.dashboard(authorize=lambda: True), url_prefix="/queue")


@job
def greet(name: str) -> None:
    Path("greeting").write_text(f"Hello, {name}")


if __name__ == "__main__":
    import json
    import re

    with app.app_context():
        greet.dispatch("Zoe")
    client = app.test_client()
    page = client.get("/queue/")
    assets = re.findall(r'"(/queue/static/[^"]+)"', page.text)
    print(json.dumps([page.status_code, *(client.get(url).status_code for url in assets)]))
"""


def test_the_wheel_runs_a_one_file_app_and_serves_the_dashboard(tmp_path):
    env = {k: v for k, v in os.environ.items() if not k.startswith(("FLASK_", "QUEUE_", "PYTHON"))}

    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    run(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, ROOT)
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
    assert {name.split("/")[0] for name in names if ".dist-info" not in name} == {"flask_queueing"}
    assert {"flask_queueing/py.typed", "flask_queueing/drivers/rq/lua/claim.lua"} <= set(names)

    venv.create(tmp_path / "env")
    python = tmp_path / "env" / "bin" / "python"
    pip = sys.executable, "-m", "pip", "--python", python
    run(*pip, "install", "--no-compile", "-c", ROOT / "constraints.txt", wheel)
    assert "weasyprint" not in run(*pip, "list").lower()

    (tmp_path / "app.py").write_text(APP)
    statuses = json.loads(run(python, "app.py"))
    assert len(statuses) > 1
    assert set(statuses) == {200}
    assert "done" in run(python, "-m", "flask", "queue", "work", "--once")
    assert (tmp_path / "greeting").read_text() == "Hello, Zoe"
