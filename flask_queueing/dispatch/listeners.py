"""Calling the listeners that run in the caller."""

import logging

from ..app.runtime import Runtime
from ..app.subscriptions import Subscription
from ..attempts.awaiting import resolve
from ..jobs.events import Event

log = logging.getLogger("flask_queueing")


def call_listener(runtime: Runtime, subscription: Subscription, event: Event) -> None:
    listener = subscription.listener
    handler = listener().handle if isinstance(listener, type) else listener
    resolve(handler(event, **runtime.services.supply(subscription.needs)))


def call_after_commit(runtime: Runtime, subscription: Subscription, event: Event) -> None:
    """The caller's commit is over and must not seem to fail, so the listener has its own."""
    try:
        call_listener(runtime, subscription, event)
        if (session := runtime.session()) and session.in_transaction():
            session.commit()
    except Exception:
        log.exception("The listener %s raised after the commit.", subscription.name)
        if session := runtime.session():
            session.rollback()
