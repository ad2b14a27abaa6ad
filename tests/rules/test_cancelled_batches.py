from flask_queueing import Batch, Chain
from tests.support.site import Say, everywhere, ran

pytest_plugins = ["tests.support.site_fixtures"]


def later(word):
    return Say(word).using(delay=600)


@everywhere
def test_the_members_that_wait_are_cancelled_at_once_however_deep(site, heard):
    lenient = Batch([later("inner")], allow_failures=True)
    members = [Say("running"), Say("queued"), later("delayed"), Chain(lenient, later("next"))]
    handle = Batch(members, finally_=Say("finally_")).dispatch()
    outsider = later("outsider").dispatch().id
    (running,) = site.claim()
    ending = site.attempt(running)

    assert site.queue.find_batch(handle.id).cancel()
    assert site.counts() == {"running": 1, "cancelled": 4, "delayed": 1}
    assert site.admin.ids("delayed") == [outsider]
    announced = [details["job"].id for name, details in heard if name == "job_cancelled"]
    assert sorted(announced) == sorted(site.admin.ids("cancelled"))

    assert site.settle(running, ending) == "done"
    site.work()
    assert ran == ["running", "finally_"]


def test_a_member_that_starts_while_its_batch_is_being_cancelled_is_not_killed(site):
    Say().dispatch()
    (running,) = site.claim()
    assert site.admin.cancel_waiting([running.id]) == []
    assert site.driver.scan("cancel:") == {}
