"""In a request, a job that is dispatched with nothing uncommitted is held until it is safe."""

import pytest
import sqlalchemy as sa
from flask import stream_with_context

from flask_queueing import Job
from flask_queueing.errors import StoreUnavailable
from tests.support.site import Order, Say, add_order, db, everywhere, notes, ran

pytest_plugins = ["tests.support.site_fixtures"]


class Export(Job):
    def handle(self):
        ran.append(self.job_id in notes())


def request(site, view):
    """Outside the test's own app context, as on a server."""
    site.app.add_url_rule("/", "view", lambda: view() or "ok")
    with site.app.app_context():
        response = site.app.test_client().get("/")
        response.get_data()
        return response


@everywhere
@pytest.mark.parametrize("connection", [None, "sync"])
def test_a_job_does_not_start_before_the_row_that_the_view_saves_for_it(site, connection):
    def view():
        handle = Export().dispatch(connection=connection)
        assert (site.work(), ran) == ([], [])
        with db.session.begin():
            add_order(note=handle.id)
        site.work()
        assert ran == [True]

    assert request(site, view).status_code == 200


def fail():
    raise KeyError


def fail_in_sql():
    db.session.execute(sa.text("SELECT missing(1)"))


ENDINGS = {
    "return": [],
    "rollback": [add_order, db.session.flush, db.session.rollback],
    "bare rollback": [db.session.rollback],
    "remove": [db.session.remove],
    "no commit": [add_order, db.session.flush],
    "error": [add_order, db.session.flush, fail],
    "error in SQL": [fail_in_sql],
}


@everywhere
@pytest.mark.parametrize("propagates", [False, True])
def test_it_is_queued_once_however_the_view_ends(site, propagates):
    @site.app.get("/<name>")
    def view(name):
        Say(name).dispatch()
        for step in ENDINGS[name]:
            step()
        return "ok"

    site.app.config["PROPAGATE_EXCEPTIONS"] = propagates
    for name in ENDINGS:
        with site.app.app_context():
            if propagates and name.startswith("error"):
                with pytest.raises((KeyError, sa.exc.DBAPIError)):
                    site.app.test_client().get(f"/{name}")
            else:
                site.app.test_client().get(f"/{name}")
    site.work()
    assert (ran, notes()) == (list(ENDINGS), [])


def test_it_is_queued_when_a_test_client_returns_into_an_open_context(site):
    site.app.add_url_rule("/", "view", lambda: Say().dispatch().id)
    with site.app.test_client() as client:
        client.get("/")
        assert site.counts() == {"queued": 1}
        Say().dispatch()
        assert site.counts() == {"queued": 2}


def test_it_waits_for_a_commit_that_the_app_makes_in_a_teardown(site):
    site.app.teardown_request(lambda _: db.session.commit())

    def view():
        add_order(note=Export().dispatch(connection="sync").id)

    request(site, view)
    assert ran == [True]


def test_anything_that_looks_sends_it_at_once(site):
    def view():
        assert Say().dispatch().state == "queued"
        assert site.queue.find(Say().dispatch().id).state == "queued"
        Say().dispatch(after_commit=False)
        assert site.counts() == {"queued": 3}
        with site.queue.fake() as fake:
            Say().dispatch()
            fake.assert_dispatched(Say, times=1)
            Say().dispatch()
            assert fake.drain() == 2
        handle = Say().dispatch()
        db.session.execute(sa.insert(Order))
        assert handle.state == "pending"  # SQLite's lock is this session's.

    assert (request(site, view).status_code, site.counts()) == (200, {"queued": 4})


def test_a_stream_holds_a_job_only_until_its_next_chunk(site):
    def chunks():
        yield str(site.counts()["queued"])
        handle = Export().dispatch(connection="sync")
        add_order(note=handle.id)
        db.session.commit()
        Say().dispatch()
        yield str(site.counts()["queued"])
        yield str(site.counts()["queued"])
        Say().dispatch()

    def view():
        Say().dispatch()
        return stream_with_context(chunks())

    assert (request(site, view).text, ran, site.counts()) == ("112", [True], {"queued": 3})


@pytest.mark.parametrize("has_handler", [False, True])
def test_a_store_that_is_down_at_the_views_end_fails_the_request(site, caplog, has_handler):
    handles = []

    def view():
        handles.append(Say().dispatch())

    def refuse(jobs, **where):
        raise StoreUnavailable("It is down.")

    site.driver.push = refuse
    if has_handler:
        site.app.register_error_handler(StoreUnavailable, lambda error: ("Try later.", 503))
    assert request(site, view).status_code == (503 if has_handler else 500)
    assert handles[0].state == "dropped"
    assert "Dropped Say: It is down." in caplog.text
