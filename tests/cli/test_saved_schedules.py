from flask_queueing import Batch
from tests.support.site import Say, db

pytest_plugins = ["tests.support.site_fixtures"]


def test_saved_schedules_are_listed_within_bounds_and_found_by_name(site, cli):
    site.queue.schedule(Say(), cron="@yearly", name="New year")
    for number in range(60):
        site.queue.save_schedule(f"report:{number}", Say(), cron="@yearly")
    site.queue.save_schedule("soon", Say(), every=1)
    db.session.commit()

    listing = cli("schedule")
    assert listing.splitlines()[1].startswith("soon (Say)")
    assert (listing.count("report:"), listing.count("New year")) == (49, 1)
    assert "Only 50 of the saved schedules" in listing
    assert [each["name"] for each in cli.json("schedule", "report:59")] == ["report:59"]
    assert "No schedule's name starts with 'x'" in cli("schedule", "x")


def test_a_scheduled_batch_is_listed_under_its_name(site, cli):
    site.queue.schedule(Batch([Say()], name="Nightly import"), cron="@daily")
    site.queue.save_schedule("weekly", Batch([Say()], name="Digests"), cron="@weekly")
    db.session.commit()

    assert "weekly (Digests)" in cli("schedule")
    assert [each["name"] for each in cli.json("schedule", "Nightly")] == ["Nightly import"]
