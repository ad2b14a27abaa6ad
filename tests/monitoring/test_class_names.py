"""Two job classes with one short name."""

from flask_queueing import Job
from tests.dashboard.helpers import mount
from tests.monitoring.helpers import overdue, record
from tests.monitoring.test_prometheus import samples

pytest_plugins = ["tests.support.site_fixtures"]

CRM, BILLING = f"{__name__}:Crm.Mirror", f"{__name__}:Billing.Mirror"


class Crm:
    class Mirror(Job):
        def handle(self):
            pass


class Billing:
    class Mirror(Job):
        def handle(self):
            pass


def rows_by_class(page):
    rows = [words for values, words in page.all("tr") if values.get("id", "").startswith("job-")]
    return {row.split()[0].removeprefix(f"{__name__}."): row for row in rows}


def test_the_overview_has_a_row_for_each_with_its_own_figures(site):
    user = mount(site)
    record(site.driver, 7, job=CRM)
    record(site.driver)
    assert list(rows_by_class(user.get("/"))) == ["Mail", "Mirror"]

    waiting = overdue(site, 7200, job=Billing.Mirror())
    rows = rows_by_class(page := user.get("/"))
    assert list(rows) == ["Mail", "Billing.Mirror", "Crm.Mirror"]
    assert ("2 h" in rows["Billing.Mirror"], "2 h" in rows["Crm.Mirror"]) == (True, False)

    overdue(site, 1, job=Crm.Mirror())
    page = user.follow(page.link(f"{__name__}.Billing.Mirror"))
    assert list(rows_by_class(page)) == ["Billing.Mirror"]
    jobs = user.follow(page.link("Its jobs"))
    assert len(jobs.rows) == 1
    assert waiting in jobs.html


def test_a_scrape_tells_them_apart_and_keeps_the_label_of_a_class_that_has_moved(site):
    for count, job in enumerate([CRM, BILLING, "old:Mail", "new:Mail"], start=1):
        record(site.driver, count, job=job)
    found = samples(mount(site).client.get("/queue/metrics").text)
    done = {key[1]: n for key, n in found.items() if key[0] == "attempts_total" and "done" in key}
    assert done == {f"{__name__}.Crm.Mirror": 1, f"{__name__}.Billing.Mirror": 2, "Mail": 7}
