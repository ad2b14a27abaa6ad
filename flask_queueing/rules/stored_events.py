"""The events that `step.wait_for` can get.

Each is a record under its wait key, and one more record names the latest with that key. Storing an
event and putting a job aside both lock that record, so a wait that races with an event gets it.
"""

from msgspec import Raw

from ..drivers.base import Driver, Transaction
from ..format.payload import Payload, decode_payload
from ..support.ids import new_id, time_of
from .pauses import wake_jobs_awaiting

KEEP_EVENTS = 30 * 86400
_FIRST_READ = 50


def store_event(tx: Transaction, event_key: str, payload: Raw) -> None:
    """The event's id is made here, after the commit that dispatched it, and marks that moment."""
    latest_key, event_id = latest_event_key(event_key), new_id()
    tx.load([latest_key])
    tx.put(latest_key, event_id, KEEP_EVENTS)
    tx.put(f"event:{event_key}:{event_id}", payload, KEEP_EVENTS)
    wake_jobs_awaiting(tx, latest_key)


def latest_event_key(event_key: str) -> str:
    return f"latest-event:{event_key}"


def events_since(driver: Driver, event_key: str, moment: float) -> dict[str, Payload]:
    """The events with this key by their ids, earliest first."""
    prefix, limit = f"event:{event_key}:", _FIRST_READ
    while True:
        # Read from the latest backwards, so that a key's older events are never fetched.
        records = driver.scan(prefix, limit, reverse=True)
        found = {key.removeprefix(prefix): raw for key, raw in records.items()}
        if len(found) < limit or time_of(min(found)) < moment:
            break
        limit *= 4
    return {i: decode_payload(found[i]) for i in sorted(found) if time_of(i) >= moment}
