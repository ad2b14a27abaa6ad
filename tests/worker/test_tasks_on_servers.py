"""`--tasks` with a database server, where one job's row locks must never block the whole loop."""

import pytest
import sqlalchemy as sa

from tests.worker import async_jobs
from tests.worker.parts import Row, db

TOUCH_ROW = """
    CREATE FUNCTION touch_row(wanted int) RETURNS void LANGUAGE sql
    AS 'UPDATE lab_rows SET text = text WHERE id = wanted'
"""


@pytest.fixture(scope="module", params=["postgresql", "mariadb"])
def served(request, lasting_lab):
    with lasting_lab(request.param, QUEUE_RETRY_AFTER=10) as lab:
        lab.work("--tasks", "100", "--timeout", "10")
        yield lab


def test_a_lock_that_a_plain_select_has_taken_does_not_block_the_loop(served):
    with served.app.app_context():
        if db.engine.name == "postgresql":
            db.session.execute(sa.text(TOUCH_ROW))
        db.session.add(row := Row(text="named"))
        db.session.commit()
        for kind in [*[async_jobs.LockingByReading] * 3, async_jobs.Renaming]:
            kind(row).dispatch()
        db.session.commit()
    served.wait_until_idle()
    assert (served.count("failed"), served.rows("renamed")) == (0, [""])


def test_a_timeout_cancels_only_its_own_jobs_query(served):
    neighbour = served.dispatch(async_jobs.Writing())
    process = neighbour.wait_for("start").pid
    for locks in (False, True):
        job = served.dispatch(async_jobs.Querying(locks))
        assert "interrupted at its timeout" in job.wait_until("failed").error
        assert job.wait_for("finally").pid == process and "lost" not in job.rows
    neighbour.finish()
    assert (neighbour.attempts, neighbour.rows) == ([1], ["kept"])
