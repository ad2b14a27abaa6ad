import pytest

DECADE = 10 * 365 * 86400  # No slot comes due while the test runs.


@pytest.mark.stores("sqlite")
def test_workers_that_come_and_go_catch_up_on_missed_slots_once(make_lab):
    lab = make_lab(TICK_EVERY=DECADE)
    (schedule,) = lab.runtime.registered.schedules.values()
    several_slots_ago = schedule.after(lab.driver.now()) - 4 * DECADE
    lab.driver.transact(lambda tx: tx.put(schedule.key, several_slots_ago))

    for workers in (2, 1):
        brief = [lab.cli.work("--queue", "default", "--max-time", "0.01") for _ in range(workers)]
        assert [worker.wait() for worker in brief] == [0] * workers
        assert lab.count("queued", "ticks") == 1
