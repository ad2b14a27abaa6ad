"""One request to the dashboard: what it asks for, and what every page needs."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from typing import Any

from flask import after_this_request, request, url_for
from jinja2 import Environment, PackageLoader, StrictUndefined
from werkzeug.wrappers import Response

from ..admin.actions import cancel_requests
from ..admin.admin import Admin
from ..app.runtime import Runtime
from ..errors import StoreUnavailable
from ..jobs.info import JobInfo
from ..monitoring.backlog import Backlog
from ..monitoring.counts import CachedCounts, retake
from ..monitoring.history import totals
from ..support.text import JOINERS
from . import assets, formats, guard
from .notices import Notice

# Any other value in a path belongs to the app's URL prefix.
_PATH_VALUES = ("job_id", "batch_id", "filename", "action")
_QUERY_VALUES = (
    *("span", "queue", "job", "state", "q", "group", "job_class"),
    *("start", "skip", "after", "seen"),
)


# Not the app's environment: its context processors, filters and syntax are no concern of ours.
_templates = Environment(
    loader=PackageLoader(__name__.rpartition(".")[0]),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters.update(formats.FILTERS)


class Visit:
    """One request. Each thing that a page needs from the store is read once, on first use."""

    def __init__(self, runtime: Runtime, connection: str | None) -> None:
        self.runtime = runtime
        self.connection = connection or runtime.settings.connection
        self.path: dict[str, Any] = request.view_args or {}

    @cached_property
    def admin(self) -> Admin:
        return Admin(self.runtime, self.connection)

    @cached_property
    def now(self) -> float:
        return self.admin.driver.now()

    @cached_property
    def backlog(self) -> Backlog:
        return Backlog(self.admin)

    @cached_property
    def counted(self) -> CachedCounts:
        found = CachedCounts.read(self.admin.driver)
        if found.taken is not None:
            after_this_request(self._recount_once_sent)
        return found

    @cached_property
    def queue_names(self) -> list[str]:
        ran = (source.queue for source in totals(self.admin.driver))
        return sorted({*(self.counted.counts or ()), *self.backlog.oldest, *ran})

    def asked_to_stop(self, jobs: Iterable[JobInfo]) -> set[str]:
        """The ids of those of these jobs whose cancellation a worker has yet to carry out."""
        ids = [job.id for job in jobs if job.state in ("queued", "delayed", "running")]
        return cancel_requests(self.admin.driver, ids) if ids else set()

    def text(self, name: str) -> str:
        """A value of the query or the form, without what no store would take."""
        value = " ".join(request.values.get(name, "")[:2000].split())
        return "".join(c for c in value if c.isprintable() or c in JOINERS).strip()

    def number(self, name: str) -> int:
        return min(max(request.args.get(name, 0, type=int), 0), 2**30)

    def link(self, page: str, **values: Any) -> str:
        prefix = {name: value for name, value in self.path.items() if name not in _PATH_VALUES}
        return url_for(f".{page}", **prefix | {name: v for name, v in values.items() if v})

    def asset(self, filename: str) -> str:
        return self.link("asset", filename=filename, v=assets.VERSION)

    def here(self, **changes: Any) -> str:
        """This page's address, with some of its values changed."""
        query = {name: self.text(name) for name in _QUERY_VALUES}
        return self.link(self.page, **query | self.path | changes)

    @property
    def page(self) -> str:
        return str(request.endpoint).rpartition(".")[2]

    @property
    def notice(self) -> str:
        """What the last action did."""
        return Notice(self.text("did"), self.number("n"), self.number("left")).text

    def render(self, template: str, *, address: str = "", **values: Any) -> str:
        """`address` is where live updates and buttons find this page again."""
        helpers = {"link": self.link, "here": self.here, "tokens": guard.form_tokens}
        return _templates.get_template(f"{template}.html").render(
            values | helpers, visit=self, address=address or self.here()
        )

    def problem(self, heading: str, message: str) -> str:
        """A page that needs no store."""
        return self.render("problem", heading=heading, message=message)

    def _recount_once_sent(self, response: Response) -> Response:
        response.call_on_close(self._recount)
        return response

    def _recount(self) -> None:
        with suppress(StoreUnavailable):  # The next page reports it.
            retake(self.admin.driver)
