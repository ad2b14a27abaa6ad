import pytest

from flask_queueing.worker.flags import Processes
from tests.support import is_alive, wait_for
from tests.worker import jobs


@pytest.mark.parametrize("text", ["1:8", "1-8", " 1 : 8 ", "1..8", "1 to 8", "1,8", "1–8"])
def test_a_range_is_read_as_people_type_it(text):
    assert Processes.parse(text) == (1, 8)


@pytest.mark.parametrize(
    ("text", "fix"),
    [("8:1", "as in 1:8"), *((text, "such as 1:8") for text in ["0:8", ":8", "1:2:3", "-1", ""])],
)
def test_a_wrong_range_is_refused_with_its_fix(text, fix):
    with pytest.raises(ValueError, match=fix):
        Processes.parse(text)


@pytest.mark.stores("sqlite")
def test_children_come_with_a_backlog_and_go_only_when_idle(make_lab):
    lab = make_lab(QUEUE_RETRY_AFTER=1)
    worker = lab.work("--processes", "1:3")
    assert len(worker.descendants()) == 1
    *first, fourth = (lab.dispatch(jobs.Fragile()) for _ in range(4))
    pids = [job.wait_for("start").pid for job in first]
    assert (len(worker.descendants()), fourth.state) == (3, "queued")

    for job in (*first[:2], fourth):
        job.finish()
    wait_for(lambda: sum(map(is_alive, pids)) <= 2)
    first[2].finish()
    wait_for(lambda: len(worker.descendants()) == 1)
    assert [job.attempts for job in first] == [[1]] * 3
    assert lab.dispatch(jobs.Quick()).wait_for("end").pid in pids
