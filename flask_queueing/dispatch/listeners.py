"""Calling the listeners that run in the caller."""

import logging
from contextlib import nullcontext

from flask import has_app_context

from ..app import transaction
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
    """The caller's commit is over and must not seem to fail, so the listener has its own.

    If that commit was another session's, `db.session` may be in the middle of its own work. The
    listener's writes then join that work.
    """
    with nullcontext() if has_app_context() else runtime.app.app_context():
        session = runtime.session()
        joins_caller = session is not None and transaction.has_uncommitted(session)
        try:
            call_listener(runtime, subscription, event)
            if not joins_caller and (session := runtime.session()) and session.in_transaction():
                session.commit()
        except Exception:
            log.exception("The listener %s raised after the commit.", subscription.name)
            if not joins_caller and (session := runtime.session()):
                session.rollback()
