"""What each page shows."""

from dataclasses import replace

from flask import abort, redirect
from flask.typing import ResponseReturnValue

from ..monitoring import alerts, recent
from ..monitoring.overview import Overview
from ..monitoring.series import SPANS, Span
from ..rules.settling import FAILURE
from . import assets, charts
from .listing import PAGE, STATES, TABS, Place, Query, list_jobs, neighbours
from .visit import Visit

_PREVIEW = 8  # rows for each state, when all of them are searched


def overview(visit: Visit) -> str:
    span = SPANS.get(visit.text("span").lower(), SPANS["hour"])
    figures = _figures(visit, span, visit.text("queue"), visit.text("job"))
    return visit.render(
        "overview",
        span=span,
        figures=figures,
        charts=charts.draw(figures.history.over_time(), visit.runtime.settings),
        alerts=alerts.current(visit.admin, visit.backlog),
    )


def queues(visit: Visit) -> str:
    return visit.render("queues", queues=_figures(visit, SPANS["hour"]).queues)


def workers(visit: Visit) -> str:
    return visit.render("workers", workers=sorted(visit.backlog.workers, key=lambda w: w.started))


def jobs(visit: Visit) -> str:
    if (tab := visit.text("state").lower() or "waiting") not in TABS:
        abort(404)
    query = _query(visit)
    place = Place(visit.number("start"), visit.number("skip"), visit.text("after"))
    listing = list_jobs(visit.admin, tab, query, place)
    return visit.render("jobs", tab=tab, tabs=TABS, states=STATES, query=query, listing=listing)


def search(visit: Visit) -> ResponseReturnValue:
    typed = visit.text("q")
    if not typed:
        return redirect(visit.link("jobs"))
    if found := visit.admin.find(typed) or visit.admin.find(typed.lower()):
        return redirect(visit.link("job", job_id=found.id))
    query = _query(visit)
    listings = {tab: list_jobs(visit.admin, tab, query, Place(), _PREVIEW) for tab in TABS}
    return visit.render("search", listings=listings)


def job(visit: Visit) -> ResponseReturnValue:
    job_id = visit.path["job_id"]
    if found := visit.admin.find(job_id):
        return visit.render("job", job=found)
    attempts = [entry for entry in recent.read(visit.admin.driver) if entry.id == job_id]
    return visit.render("gone", job_id=job_id, attempts=attempts), 200 if attempts else 404


def failures(visit: Visit) -> str:
    admin, start = visit.admin, visit.number("start")
    # A large store's count may be from before the failures were dealt with.
    counted = visit.counted.total("failed") if visit.counted.taken is None else 0
    sizes = admin.failure_groups()
    labels = sorted(sizes, key=lambda label: (-sizes[label], label))[start:]
    groups = [
        (label.removeprefix(FAILURE), sizes[label], latest)
        for label in labels[:PAGE]
        for latest in admin.load(admin.driver.browse("failed", 0, 1, label=label)[0])
    ]
    grouped = sum(sizes.values())
    return visit.render(
        "failures",
        groups=groups,
        total=max(counted or 0, grouped),
        grouped=grouped,
        around=neighbours(start, len(labels)),
    )


def batches(visit: Visit) -> str:
    admin, start, wanted = visit.admin, visit.number("start"), visit.text("q")
    found = (
        [*filter(None, [admin.find_batch(wanted)])] if wanted else admin.batches(PAGE + 1, start)
    )
    return visit.render("batches", batches=found[:PAGE], around=neighbours(start, len(found)))


def schedules(visit: Visit) -> str:
    upcoming = [
        (schedule.next_run(visit.admin.driver), schedule)
        for schedule in visit.runtime.schedules_on(visit.connection)
    ]
    return visit.render("schedules", upcoming=sorted(upcoming, key=lambda pair: pair[0]))


def events(visit: Visit) -> str:
    return visit.render("events", events=visit.runtime.subscriptions.map())


def metrics(visit: Visit) -> ResponseReturnValue:
    from ..monitoring.prometheus import QueueCollector

    return QueueCollector(visit.runtime.app, visit.connection).exposition()


def asset(visit: Visit) -> ResponseReturnValue:
    return assets.send(visit.path["filename"])


def _figures(visit: Visit, span: Span, queue: str = "", job: str = "") -> Overview:
    return Overview(visit.admin, visit.backlog, visit.counted.counts or {}, span, queue, job)


def _query(visit: Visit) -> Query:
    queue, group = visit.text("queue"), visit.text("group")
    query = Query.parse(visit.text("q"), () if queue else visit.queue_names)
    return replace(query, queue=queue or query.queue, label=FAILURE + group if group else None)
