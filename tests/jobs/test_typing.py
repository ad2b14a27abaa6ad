"""mypy checks a job's arguments at the call."""

import re
import subprocess
import sys
from pathlib import Path

SAMPLE = Path(__file__).parent / "typed_sample.py"


def test_mypy_reports_each_wrong_call_and_no_right_one(pytestconfig):
    # The project's own settings and cache, which `scripts/test` has just filled.
    command = [sys.executable, "-m", "mypy", SAMPLE]
    result = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    reported = {int(line) for line in re.findall(r"typed_sample.py:(\d+): error", result.stdout)}
    lines = enumerate(SAMPLE.read_text().splitlines(), start=1)
    wrong = {number for number, line in lines if line.endswith("# wrong")}
    assert reported == wrong, result.stdout + result.stderr
