import pytest

from flask_queueing import Batch
from tests.support import wait_for
from tests.worker import jobs


@pytest.mark.stores("sqlite")
def test_a_worker_cancels_the_delayed_members_of_a_batch_that_has_failed(lab):
    lab.dispatch(Batch([jobs.Doomed(), jobs.Quick().using(delay=600)]))
    lab.work()
    wait_for(lambda: lab.count("cancelled") == 1, explain=lab.transcript)
    assert (lab.count("failed"), lab.count("delayed")) == (1, 0)
