"""Format 1, as users' stores hold it. These bytes must stay readable: add to them, never edit."""

import datetime as dt
from decimal import Decimal

import msgspec
import pytest

from flask_queueing import Job
from flask_queueing.drivers.rq import layout
from flask_queueing.drivers.sql.tables import define_tables
from flask_queueing.format.payload import Payload
from flask_queueing.format.stored import StoredJob
from flask_queueing.support.ids import digest
from tests.support.payloads import new_job
from tests.support.site import db, ran

pytest_plugins = ["tests.support.site_fixtures"]

PAYLOAD = (
    b'{"format":1,"job":"format:Keep","args":{"value":[{"$":["decimal","1.10"]},'
    b'{"$":["datetime",["2026-03-01T12:00:00+00:00",null,0]]},{"$":["tuple",[1,"a"]]}]},'
    b'"typed":true,"parent":"chain:1","batch":"2"}'
)
NEXT_STEP = (
    b'{"type":"job","id":"3","queue":"default","title":"Keep","timeout":60,'
    b'"body":{"format":1,"job":"format:Keep","args":{"value":"next"}}}'
)
RECORDS = {
    "chain:1": b'{"length":2,"parent":"batch:2","batch":"2"}',
    "step:1:1": b"[%b]" % NEXT_STEP,
    "batch:2": b'{"name":"old","created":1772366400.0,"parent":"","batch":"","total":1}',
}
NOTES = (
    b'{"attempts":1,"history":[{"number":1,"started":1772366400.0,"seconds":0.5,"outcome":"failed",'
    b'"failure":{"type":"KeyError","message":"x","traceback":"...","module":"builtins"}}],'
    b'"first_started":1772366400.0,"failed":true}'
)


class Keep(Job):
    value: object

    job_name = "format:Keep"

    def handle(self):
        ran.append(self.value)


def test_a_stored_chain_inside_a_batch_runs_to_its_end(site):
    site.driver.transact(lambda tx: [tx.put(k, msgspec.Raw(raw)) for k, raw in RECORDS.items()])
    body = msgspec.json.decode(PAYLOAD, type=Payload)
    site.driver.push([new_job(body, "Keep")])

    assert site.work() == ["done", "done"]
    assert ran == [[Decimal("1.10"), dt.datetime(2026, 3, 1, 12, tzinfo=dt.UTC), (1, "a")], "next"]
    assert site.queue.find_batch("2").state == "done"


def test_the_notes_of_a_failed_job_are_readable():
    notes = StoredJob("1", "default", PAYLOAD, NOTES, "", 0).read_status()

    assert (notes.attempts, notes.failed, notes.history[0].error) == (1, True, "KeyError: x")


def test_a_job_in_redis_is_recognised():
    assert layout.unwrap(b'["flask_queueing.stock.perform",null,[%b],{}]' % PAYLOAD) == PAYLOAD


def test_unique_and_once_keys_keep_their_digest():
    assert digest("shop.jobs:SendInvoice", 42) == "23b0aa45511a0159346aa789cf21cfaa"


@pytest.mark.parametrize(
    ("table", "columns"),
    [
        ("jobs", "id queue state due token label title notes payload"),
        ("records", "name expires value"),
        ("once", "name created"),
    ],
)
def test_the_tables_only_gain_columns_that_may_be_null(table, columns):
    released = columns.split()
    today = list(getattr(define_tables(db.metadata), table).columns)
    assert [column.name for column in today[: len(released)]] == released
    assert all(column.nullable for column in today[len(released) :])
