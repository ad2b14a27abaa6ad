"""The package is replaced under a running worker, whose next child then speaks another protocol."""

import pytest

from tests.released.deployment import effects
from tests.released.jobs import Note
from tests.support.cli import ROOT


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize("is_upgrade", [True, False], ids=["upgrade", "rollback"])
def test_the_worker_exits_for_a_new_one_and_runs_no_job(site, old_release, tmp_path, is_upgrade):
    folders = [old_release.folder, ROOT]
    before, after = folders if is_upgrade else reversed(folders)
    (current := tmp_path / "current").symlink_to(before)
    cli = site.cli(old_release)
    cli.cwd = tmp_path
    worker = cli.work(env={"PYTHONPATH": f"{current}:{ROOT}"})
    Note("before").dispatch()
    site.wait_for_notes("before")
    site.wait_for_counts()

    current.unlink()
    current.symlink_to(after)
    (child,) = worker.descendants()
    child.kill()
    job = Note("after").dispatch()

    assert worker.wait() == 0
    assert (job.state, effects()) == ("queued", ["before"])
    assert "Traceback" not in worker.output
