"""`Queueing`: the extension object."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import tzinfo
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, TypeVar, get_args, overload

from flask import Blueprint, Flask, has_app_context

from .admin.admin import Admin
from .app import discovery
from .app.carriers import Carrier
from .app.current_locale import locale_carrier
from .app.current_user import user_carrier
from .app.database_choice import DatabaseChoice
from .app.registrations import Registrations
from .app.runtime import EXTENSION, Runtime, current_runtime
from .dispatch.dispatcher import Dispatcher
from .dispatch.holding import send_held
from .dispatch.saved_schedules import SavedSchedule, find_saved, saved_by_name
from .dispatch.watching import watch_transactions
from .errors import ConfigurationError, DefinitionError, QueueError, checked
from .format.stored import State
from .jobs.base import Dispatchable, Middleware
from .jobs.current import CLIENT, Transactional, current_client
from .jobs.events import check_early, queued_function
from .jobs.info import BatchInfo, JobInfo
from .jobs.options import QueueName, connection_name, queue_name
from .jobs.schedule import Schedule
from .support import units
from .support.extras import needs_extra
from .testing import Fake

if TYPE_CHECKING:
    import flask_sqlalchemy
    import flask_sqlalchemy_lite
    from opentelemetry.trace import TracerProvider
    from prometheus_client.registry import Collector
    from sqlalchemy.orm import scoped_session

    SQLAlchemy = flask_sqlalchemy.SQLAlchemy | flask_sqlalchemy_lite.SQLAlchemy

T = TypeVar("T")
M = TypeVar("M", bound=Middleware)


class Queueing:
    """Background jobs and events for a Flask app.

    `db` is the app's Flask-SQLAlchemy or Flask-SQLAlchemy-Lite. An app on plain SQLAlchemy passes
    its scoped session as `session` instead. Except with Flask-SQLAlchemy, `models` is the app's
    declarative base, whose metadata gets the queue's tables.
    """

    def __init__(
        self,
        app: Flask | None = None,
        db: "SQLAlchemy | None" = None,
        *,
        session: "scoped_session[Any] | None" = None,
        models: object = None,
    ) -> None:
        if app is not None and not isinstance(app, Flask):
            raise ConfigurationError("The first argument is the app. Write Queueing(db=db).")
        self._app = app
        self._database = DatabaseChoice(db, session, models)
        self._registered = Registrations()
        if app is not None:
            self.init_app(app)

    def init_app(
        self,
        app: Flask,
        db: "SQLAlchemy | None" = None,
        *,
        session: "scoped_session[Any] | None" = None,
        models: object = None,
    ) -> None:
        """Give `app` its queue. The other arguments are those of the constructor."""
        from .cli import commands

        if EXTENSION in app.extensions:
            raise ConfigurationError("This app has a queue already. Call init_app(app) once.")
        database = self._database.updated(db, session, models).open(app)
        runtime = Runtime(app, database, self._registered)
        modules = runtime.settings.discover
        if modules is None:
            modules = tuple(discovery.default_modules(app))
        runtime.packages = discovery.own_packages(app, modules)
        dispatcher = Dispatcher(runtime)
        app.extensions[EXTENSION], app.extensions[CLIENT] = runtime, dispatcher
        self._registered.note_app(app)
        app.cli.add_command(commands)
        watch_transactions(runtime, dispatcher)
        if find_spec("flask_mail") and find_spec("idna"):
            # A worker must know SendMail, though only the web process may have imported it.
            from . import mail  # noqa: F401
        discovery.import_all(modules)
        runtime.subscriptions.all()
        if runtime.settings.discover is None:
            runtime.subscriptions.late_discovery = discovery.LateDiscovery(app)

    def dispatch_many(
        self, jobs: Iterable[Dispatchable], *, session: Transactional | None = None
    ) -> int:
        """Dispatch jobs a thousand to a call, and return how many there were."""
        client = current_client()
        with nullcontext() if session is None else client.following(session):
            return client.dispatch_many(jobs)

    def find(self, job_id: str, connection: str | None = None) -> JobInfo | None:
        """A job or a chain that has not finished, or a finished job that has `keep_for`."""
        send_held()
        admin = Admin(self._runtime(), connection)
        return admin.find(job_id) or admin.find_chain(job_id)

    def find_batch(self, batch_id: str, connection: str | None = None) -> BatchInfo | None:
        send_held()
        return Admin(self._runtime(), connection).find_batch(batch_id)

    def size(
        self,
        queue: QueueName | None = None,
        *,
        state: State | None = None,
        connection: str | None = None,
    ) -> int:
        """How many jobs are queued, delayed or running, or are in `state`. No name means all."""
        if state is not None and state not in get_args(State):
            raise QueueError(f"{state!r} is not a state. Use one of {', '.join(get_args(State))}.")
        names = [] if queue is None else [checked(QueueError, "The queue", queue_name, queue)]
        states: list[State] = [state] if state else ["queued", "delayed", "running"]
        send_held()
        return sum(Admin(self._runtime(), _checked(connection)).sizes(states, names).values())

    def provide(self, service: type[T], factory: Callable[[], T]) -> None:
        """Say how to build what `handle` asks for by this annotation, once per process."""
        self._registered.factories[service] = factory

    @overload
    def listen(self, listener: T, *, queued: bool = False, **options: Any) -> T: ...
    @overload
    def listen(self, *, queued: bool = False, **options: Any) -> Callable[[T], T]: ...
    def listen(self, listener: Any = None, *, queued: bool = False, **options: Any) -> Any:
        """Register a function, or a listener class of another app's package. Also a decorator.

        With `queued=True`, the function runs on a worker, and takes a `QueuedListener`'s options.
        """
        if options and not queued:
            raise DefinitionError(
                f"listen() takes {min(options)}= only for a function that runs on a worker. "
                "Add queued=True."
            )

        def register(given: T) -> T:
            check_early(given)
            subscriber = queued_function(given, options) if queued else given
            self._registered.add(self._registered.listeners, subscriber)
            return given

        return register if listener is None else register(listener)

    def middleware(self, layer: M) -> M:
        """Wrap every job in `layer(job, call_next)`. Also a decorator."""
        self._registered.add(self._registered.middleware, layer)
        return layer

    def carry(
        self,
        name: str,
        capture: Callable[[], Any] | None = None,
        restore: Callable[[Any], Any] | None = None,
        *,
        splits_groups: bool = True,
    ) -> None:
        """Carry `g.<name>` from the dispatcher into its jobs.

        `capture()` and `restore(value)` replace the two ends. If `restore` returns a context
        manager, the job runs inside it. Bulk jobs run together only if their values are equal,
        unless `splits_groups` is false, which suits a request's id.
        """
        self._registered.carriers[name] = Carrier(capture, restore, splits_groups)

    def carry_user(self) -> None:
        """In a job, Flask-Login's `current_user` is the user who dispatched it, or is anonymous."""
        self._registered.carriers["flask_login.user"] = user_carrier()

    def carry_locale(self) -> None:
        """In a job, Flask-Babel has the locale and the time zone that it had at the dispatch."""
        self._registered.carriers["flask_babel.locale"] = locale_carrier()

    def schedule(
        self,
        job: Dispatchable,
        *,
        cron: str | None = None,
        timezone: str | tzinfo = "UTC",
        every: units.Duration | None = None,
        name: str | None = None,
    ) -> None:
        """Have the workers dispatch `job` by a cron expression, or at an interval."""
        schedule = Schedule.define(job, cron, timezone, every, name)
        self._registered.add_schedule(schedule)

    def save_schedule(
        self,
        name: str,
        job: Dispatchable,
        *,
        cron: str | None = None,
        timezone: str | tzinfo = "UTC",
        every: units.Duration | None = None,
        session: Transactional | None = None,
    ) -> None:
        """Store a schedule with the next commit, in the place of any other with this name."""
        client = current_client()
        with nullcontext() if session is None else client.following(session):
            client.save_schedule(name, job, cron, timezone, every)

    def remove_schedule(self, name: str, *, session: Transactional | None = None) -> None:
        """Remove a saved schedule with the next commit, if there is one with this name."""
        client = current_client()
        with nullcontext() if session is None else client.following(session):
            client.remove_schedule(name)

    def find_schedule(self, name: str) -> SavedSchedule | None:
        """The saved schedule with this name, as of the last commit."""
        return find_saved(self._runtime(), name)

    def saved_schedules(
        self, prefix: str = "", *, limit: int = 100, offset: int = 0, connection: str | None = None
    ) -> list[SavedSchedule]:
        """The saved schedules whose names start with `prefix`, in the order of their names."""
        limit = checked(QueueError, "The limit", units.count, limit)
        home = self._runtime().connections.get(_checked(connection))
        return saved_by_name(home, prefix, limit, max(offset, 0))

    def dashboard(
        self, *, authorize: Callable[[], object], connection: str | None = None
    ) -> Blueprint:
        """The dashboard, to register under any URL prefix.

        `authorize()` is asked before every request. It returns True to let it in, False to
        refuse it, or a response such as a redirect to the login page.
        """
        from .dashboard import create_blueprint

        return create_blueprint(authorize, _checked(connection))

    def collector(self, app: Flask, connection: str | None = None) -> "Collector":
        """The queue's metrics, to add to a prometheus-client registry."""
        from .monitoring.prometheus import QueueCollector

        return QueueCollector(app, _checked(connection))

    def trace(self, tracer_provider: "TracerProvider | None" = None) -> None:
        """Run each attempt in an OpenTelemetry span, linked to the span that dispatched it."""
        with needs_extra("opentelemetry"):
            from .monitoring import tracing

        self.carry(tracing.CARRIED, tracing.capture, splits_groups=False)
        self.middleware(tracing.middleware(tracer_provider))

    @contextmanager
    def fake(self) -> Iterator[Fake]:
        """Keep every dispatch in memory, to assert on and to run with `drain()`."""
        with Fake(self._runtime()).installed() as fake:
            yield fake

    def _runtime(self) -> Runtime:
        if self._app is not None and not has_app_context():
            runtime: Runtime = self._app.extensions[EXTENSION]
            return runtime
        return current_runtime()


def _checked(connection: str | None) -> str | None:
    if connection is None:
        return None
    return checked(ConfigurationError, "The connection", connection_name, connection)
