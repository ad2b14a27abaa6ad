"""Making do with one connection, in a process that only runs jobs.

A job's own statements and the queue's seldom overlap: a lock is taken before the job's transaction
and released after it. So the queue uses the job's connection while the job does not.
"""

import logging
import threading

import sqlalchemy as sa

log = logging.getLogger("flask_queueing")

_IS_SHARED = "flask_queueing_is_shared"  # an execution option
_CLOSE_OWN_AFTER = 1  # seconds


def share_with_the_queue(app_engine: sa.Engine) -> None:
    app_engine.update_execution_options(**{_IS_SHARED: True})


class AppConnections:
    """Gives the queue one of the app's connections, if the app shares them and is using none."""

    requests = 0  # how often the queue has asked for one, in the whole process

    def __init__(self, app_engine: sa.Engine) -> None:
        self._app_engine = app_engine
        # This one has the app's pool, and none of the app's options or statement listeners.
        self._engine = sa.Engine(
            app_engine.pool, app_engine.dialect, app_engine.url, hide_parameters=True
        )
        self._needs_a_request = False
        self._timer: threading.Timer | None = None

    @property
    def are_shared(self) -> bool:
        return _IS_SHARED in self._app_engine.get_execution_options() and not self._needs_a_request

    def take(self) -> sa.Connection | None:
        """A caller that holds one must not wait for another, so any use means no."""
        AppConnections.requests += 1
        pool = self._app_engine.pool
        if not isinstance(pool, sa.QueuePool) or pool.checkedout():
            return None
        self._engine.pool = pool  # Disposing of an engine gives it a new pool.
        try:
            return self._engine.connect()
        except sa.exc.SQLAlchemyError:
            raise
        except Exception as error:  # One of the app's checkout listeners has found no tenant.
            log.debug("The queue cannot share the app's connections: %r", error)
            self._needs_a_request = True
            return None

    def close_soon(self, own_pool: sa.Pool) -> None:
        """The queue has needed a connection of its own, which should not stay."""
        if not (self._timer and self._timer.is_alive()):
            self._timer = threading.Timer(_CLOSE_OWN_AFTER, own_pool.dispose)
            self._timer.daemon = True
            self._timer.start()
