"""What each page shows."""

from dataclasses import replace

from flask import abort, redirect, request
from flask.typing import ResponseReturnValue

from ..dispatch.saved_schedules import saved_by_slot
from ..monitoring import alerts, recent
from ..monitoring.overview import Overview
from ..monitoring.series import SPANS, Span
from ..rules.settling import FAILURE
from . import assets, charts
from .endings import can_still_succeed, ending_of
from .groups import Groups
from .listing import PAGE, PREVIEW, STATES, TABS, Count, Place, Search, neighbours
from .members import list_members
from .query import Query
from .visit import Visit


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
    query, shown_at = _query(visit), visit.now
    search = Search(visit.admin, query)
    place = Place(visit.number("start"), visit.number("skip"), visit.text("after"))
    key = visit.text("group")
    return visit.render(
        "jobs",
        tab=tab,
        tabs=TABS,
        query=query,
        listing=search.page(tab, place),
        counts={} if key else _tab_counts(visit, query, search, tab),
        group=Groups(visit.admin).find(key, query.job_class) if key else None,
        shown_at=shown_at,
    )


def search(visit: Visit) -> ResponseReturnValue:
    typed = visit.text("q")
    if not typed:
        return redirect(visit.link("jobs"))
    if found := visit.admin.find(typed) or visit.admin.find(typed.lower()):
        return redirect(visit.link("job", job_id=found.id))
    search = Search(visit.admin, _query(visit))
    listings = {tab: search.page(tab, Place(), PREVIEW) for tab in TABS}
    return visit.render("search", listings=listings, batches=search.batches(), most=PREVIEW)


def job(visit: Visit) -> ResponseReturnValue:
    admin, job_id = visit.admin, visit.path["job_id"]
    if found := admin.find(job_id):
        seen = int(visit.now) if can_still_succeed(found) else None
        return visit.render("job", job=found, address=visit.here(seen=seen))
    if admin.find_batch(job_id):
        return redirect(visit.link("batch", batch_id=job_id))
    if (chain := admin.find_chain(job_id)) and chain.current:
        return redirect(visit.link("job", job_id=chain.current.id))
    attempts = [entry for entry in recent.read(admin.driver) if entry.id == job_id]
    seen_at = request.args.get("seen", 0.0, type=float)
    can_be_stored = job_id.isprintable() and chain is None
    ending = ending_of(admin.driver, job_id, attempts, seen_at) if can_be_stored else None
    page = visit.render("gone", attempts=attempts, ending=ending)
    return page, 200 if attempts or ending else 404


def failures(visit: Visit) -> str:
    start, shown_at = visit.number("start"), visit.now  # The time is read before the counts.
    # A large store's count may be from before the failures were dealt with.
    counted = visit.counted.total("failed") if visit.counted.taken is None else 0
    groups = Groups(visit.admin)
    keys = sorted(groups.sizes, key=lambda key: (-groups.sizes[key], key))[start:]
    grouped = sum(groups.sizes.values())
    return visit.render(
        "failures",
        groups=[group for key in keys[:PAGE] for group in groups.under(key)],
        total=max(counted or 0, grouped),
        grouped=grouped,
        around=neighbours(start, len(keys)),
        shown_at=shown_at,
    )


def batches(visit: Visit) -> str:
    admin, start = visit.admin, visit.number("start")
    if wanted := visit.text("q"):
        found = Search(admin, Query.parse(wanted, ())).batches()[start:]
    else:
        found = admin.batches(PAGE + 1, start)
    return visit.render("batches", batches=found[:PAGE], around=neighbours(start, len(found)))


def batch(visit: Visit) -> ResponseReturnValue:
    if (found := visit.admin.find_batch(visit.path["batch_id"])) is None:
        message = "No batch has this id. A batch that has finished stays until it is pruned."
        return visit.problem("No such batch", message), 404
    place = Place(visit.number("start"), visit.number("skip"))
    listing, counts = list_members(visit.admin.driver, found, visit.text("state"), place)
    return visit.render("batch", batch=found, counts=counts, listing=listing)


def schedules(visit: Visit) -> str:
    start = visit.number("start")
    saved = saved_by_slot(visit.admin.connection, PAGE + 1, start)
    upcoming = [
        (schedule.next_run(visit.admin.driver), schedule.name, schedule)
        for schedule in visit.runtime.schedules_on(visit.connection)
    ]
    return visit.render(
        "schedules",
        upcoming=sorted(upcoming, key=lambda row: row[0]),
        saved=saved[:PAGE],
        around=neighbours(start, len(saved)),
    )


def events(visit: Visit) -> str:
    return visit.render("events", events=visit.runtime.subscriptions.map())


def metrics(visit: Visit) -> ResponseReturnValue:
    from ..monitoring.prometheus import QueueCollector

    return QueueCollector(visit.runtime.app, visit.connection).exposition()


def asset(visit: Visit) -> ResponseReturnValue:
    return assets.send(visit.path["filename"])


def _figures(visit: Visit, span: Span, queue: str = "", job: str = "") -> Overview:
    return Overview(visit.admin, visit.backlog, visit.counted, span, queue, job)


def _query(visit: Visit) -> Query:
    queue, group = visit.text("queue"), visit.text("group")
    query = Query.parse(visit.text("q"), () if queue else visit.queue_names)
    label, job_class = FAILURE + group if group else None, visit.text("job_class")
    return replace(query, queue=queue or query.queue, label=label, job_class=job_class)


def _tab_counts(visit: Visit, query: Query, search: Search, current: str) -> dict[str, Count]:
    if query.reads_jobs:
        return {tab: search.count(tab, PAGE if tab == current else PREVIEW) for tab in STATES}
    queue = query.queue or ""
    return {tab: Count(visit.counted.total(state, queue)) for tab, state in STATES.items()}
