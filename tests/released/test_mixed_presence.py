"""On SQLite, today's heartbeats go to files, and those of the previous release to the database."""

import json

import pytest

from tests.released import jobs
from tests.released.deployment import LEASE, effects


@pytest.mark.stores("sqlite")
def test_an_old_worker_that_starts_late_leaves_todays_job_and_each_side_can_cancel(
    site, old_release
):
    old_cli = site.cli(old_release)
    new = site.cli().work("--queue", "new")
    on_new = jobs.Hold("new job").dispatch(queue="new")
    site.wait_for_notes("new job began, attempt 1")
    # The record of today's worker is then too old to count as a sign of life.
    jobs.Note("a lease has passed").dispatch(delay=2 * LEASE)
    old = old_cli.work("--queue", "default")
    site.wait_for_notes("a lease has passed")
    on_old = jobs.Hold("old job").dispatch()
    site.wait_for_notes("old job began, attempt 1")
    assert json.loads(old_cli.run("status", "--json").stdout)["workers"] == 2

    site.command("cancel", on_old.id)
    old_cli.run("cancel", on_new.id)
    site.wait_for_counts(cancelled=2)
    assert len(effects()) == 3
    assert "silent" not in old.output + new.output
