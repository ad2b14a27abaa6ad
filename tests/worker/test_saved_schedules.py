import pytest

from flask_queueing import Queueing

from .jobs import Quick
from .parts import db


@pytest.mark.stores("sqlite", "redis")
def test_a_worker_fires_a_saved_schedule_and_does_not_wait_for_the_next_slot(lab):
    queue = Queueing()
    with lab.app.app_context():
        queue.save_schedule("yearly", Quick(), cron="@yearly")
        queue.save_schedule("often", Quick(), every=0.2)
        db.session.commit()
        lab.cli.run("work", "--max-jobs", 2)
        assert len({note.subject for note in lab.diary("end")}) == 2

        queue.remove_schedule("often")
        db.session.commit()
        lab.cli.run("work", "--stop-when-empty")
        assert queue.find_schedule("yearly").last_run is None
