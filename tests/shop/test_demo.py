"""`scripts/demo`, used as a newcomer would use it."""

import re
import shutil
import signal
import socket
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from click import ClickException
from playwright.sync_api import expect

from sample_app.demo import lifeline
from tests.shop.forms import press
from tests.support import Process, wait_for

ROOT = Path(__file__).parents[2]


@pytest.fixture
def cli(tmp_path, queue_cli):
    settings = {"DEMO_DIR": str(tmp_path / "data"), "VENV": sys.prefix}
    return queue_cli("sample_app.demo.worker", settings)


@pytest.fixture
def start_demo(tmp_path, cli):
    """The real script, beside a set-up that leaves the environment under test alone."""
    (scripts := tmp_path / "scripts").mkdir()
    shutil.copy(ROOT / "scripts/demo", scripts)
    (scripts / "setup").symlink_to(shutil.which("true"))

    def start_demo(port=0):
        process = cli.enter_context(Process([scripts / "demo"], env=cli.env | {"PORT": str(port)}))
        cli.processes.append(process)
        return process

    return start_demo


def address_of(demo):
    demo.wait_for_output("is listening")
    return re.search(r"open at (\S+)", demo.stdout)[1]


def flip(page, label):
    button = page.get_by_role("button", name=label)
    button.click()
    expect(button).to_have_attribute("aria-pressed", "true")


def order(page):
    page.get_by_role("link", name="Slow Kettle").click()
    page.get_by_role("button", name="One more Earl Grey").click()
    page.get_by_label("Spring Sencha", exact=True).fill("۲")
    page.get_by_label("Name").fill("سارا احمدی")
    page.get_by_label("Email").fill("sara@example.com")
    page.get_by_label("Address").fill("خیابان آزادی، پلاک ۴")
    expect(page.locator("#total")).to_have_text("€34.95")
    page.get_by_role("button", name="Place order").click()


def test_the_panel_breaks_things_and_each_invoice_still_arrives(start_demo, page):
    page.goto(address := address_of(start_demo()))
    timeline = page.locator("#timeline")
    again = page.get_by_role("button", name="Dispatch this invoice again")
    skip = page.get_by_role("button", name="Skip the wait")

    flip(page, "Before the mail")
    flip(page, "Down")
    order(page)
    expect(timeline).to_contain_text("WorkerLost")
    # The first wait is short enough to end by itself on a busy machine.
    skip.or_(timeline.get_by_text("Attempt 2")).first.click()
    expect(timeline).to_contain_text(re.compile("ConnectionRefusedError.*Wait 60 s", re.S))
    again.click()
    expect(timeline).to_contain_text("Skipped as a duplicate")

    flip(page, "Healthy")
    skip.click()
    expect(page.locator("#invoice")).to_contain_text("We mailed it")
    expect(timeline).to_contain_text("Sent")
    again.click()
    expect(timeline).to_contain_text("Nothing to do")

    flip(page, "After it")
    order(page)
    skip.or_(timeline.get_by_text("Attempt 2")).first.click()
    expect(timeline).to_contain_text(re.compile("WorkerLost.*Sent", re.S))

    flip(page, "In the request")
    order(page)
    expect(timeline).to_contain_text(re.compile("Sent.*The customer waited", re.S))

    steps = page.locator("#payment-steps")
    page.get_by_role("button", name="Skip the 14 days").click()
    expect(steps).to_contain_text(re.compile("Not paid in time.*Reminder.*Still waiting", re.S))
    page.get_by_role("link", name="See its payment").click()
    press(page, "Mark paid")
    page.locator("#orders td a").click()
    expect(steps).to_contain_text(re.compile("Paid late.*Thanks queued", re.S))

    page.get_by_role("link", name="Inbox").click()
    expect(page.get_by_role("link", name=re.compile("is due|Thank you for paying"))).to_have_count(
        2
    )
    invoices = page.get_by_role("link", name="Your invoice")
    expect(invoices).to_have_count(4)
    expect(page.get_by_text("Same Message-ID again")).to_have_count(1)

    sales = page.locator("#sales")
    expect(sales.get_by_text("€34.95")).to_have_count(3)
    repeat = {"data": {"invoice": "again", "cents": 1}, "headers": {"Idempotency-Key": "3"}}
    page.request.post(f"{address}/demo/accounting", **repeat)
    expect(sales).to_contain_text("key 3, 2 calls")
    expect(sales.get_by_text("€34.95")).to_have_count(3)

    invoices.first.click()
    attachment = page.get_by_role("link", name=".pdf").evaluate("link => link.href")
    assert page.request.get(attachment).body().startswith(b"%PDF")


def test_it_outlives_a_restart_and_ctrl_c_stops_all_of_it(start_demo, cli):
    demo = start_demo()
    port = urlsplit(address_of(demo)).port
    cli.run("restart")
    demo.wait_for_output("is listening", times=2)
    assert demo.descendants()

    demo.interrupt()

    assert demo.wait() == 0
    wait_for(lambda: not demo.descendants())
    assert "Traceback" not in demo.output
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port))


def test_a_killed_demo_leaves_no_process_behind(start_demo):
    killed = start_demo()
    address_of(killed)

    killed.send_signal(signal.SIGKILL)

    address_of(start_demo())
    wait_for(lambda: not killed.descendants())


def test_two_demos_cannot_share_their_data(tmp_path, monkeypatch):
    monkeypatch.setattr(lifeline, "LOCK_PATIENCE", 0.2)
    with lifeline.lock_data_folder(tmp_path), pytest.raises(ClickException, match="DEMO_DIR"):
        lifeline.lock_data_folder(tmp_path)


def test_a_port_in_use_is_named(start_demo):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        demo = start_demo(taken.getsockname()[1])
        assert demo.wait() == 1
    assert "Set PORT to another one" in demo.stderr
