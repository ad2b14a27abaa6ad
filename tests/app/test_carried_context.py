"""What a job gets besides its arguments: carried values, URLs and services."""

from contextlib import contextmanager

import pytest
from flask import g, request, url_for

from flask_queueing import Chain, Event, Job
from flask_queueing.errors import DefinitionError, DispatchError
from tests.support.site import Order, at_once, everywhere, ran

pytest_plugins = ["tests.support.site_fixtures"]


class Greet(Job):
    again: bool = False

    def handle(self):
        ran.append(g.get("locale"))
        if self.again:
            Greet().dispatch()
            self.fail()

    def failed(self, error):
        ran.append(f"failed in {g.locale}")


@everywhere
def test_a_carried_value_reaches_steps_hooks_and_further_jobs_and_no_other(site):
    site.queue.carry("locale")
    with site.app.app_context():
        g.locale = "fa"
        Chain(Greet(), Greet(again=True)).dispatch()
    site.work()
    Greet().dispatch()
    site.work()
    assert ran == ["fa", "fa", "failed in fa", "fa", None]


def test_both_ends_can_be_replaced_and_the_job_runs_inside_a_context_manager(site):
    @contextmanager
    def tenant(name):
        ran.append(f"enter {name}")
        yield
        ran.append("leave")

    site.queue.carry("tenant", capture=lambda: request.args["tenant"], restore=tenant)
    with site.app.test_request_context("/?tenant=acme"):
        Greet().dispatch()
    site.work()
    assert ran == ["enter acme", None, "leave"]


def test_a_value_that_cannot_travel_is_named(site):
    site.queue.carry("locale")
    g.locale = object()
    with pytest.raises(DispatchError, match=r"context\.locale"):
        Greet().dispatch()


@pytest.mark.parametrize("connection", ["database", "sync"])
def test_an_external_url_comes_from_the_settings_and_never_from_the_request(make_site, connection):
    class Link(Job):
        def handle(self):
            ran.append(url_for("home"))

    site = make_site(
        SERVER_NAME="shop.example", PREFERRED_URL_SCHEME="https", QUEUE_CONNECTION=connection
    )
    site.app.add_url_rule("/", "home", lambda: Link().dispatch().id)
    site.app.test_client().get("/", headers={"Host": "other.example"})
    site.work()
    assert ran == ["https://shop.example/"]


class Printer:
    def __init__(self, name="plain"):
        self.name = name


class Print(Job):
    def handle(self, printer: "Printer", copies: int = 2):
        return printer, copies


def test_a_service_is_built_once_even_by_racing_threads(site):
    def run(_):
        with site.app.app_context():
            return Print().dispatch_sync()

    site.queue.provide(Printer, lambda: ran.append("built") or Printer(g.get("name", "provided")))
    ((printer, copies),) = set(at_once(4, run))
    assert (printer.name, copies, ran) == ("provided", 2, ["built"])


def test_an_unregistered_class_is_built_with_no_arguments_until_a_stand_in_is_provided(site):
    class Printed(Event):
        pass

    @site.queue.listen
    def note(event: Printed, printer: Printer):
        ran.append(printer.name)

    Printed().dispatch()
    site.queue.provide(Printer, lambda: Printer("stand-in"))
    Printed().dispatch()
    assert ran == ["plain", "stand-in"]


def test_a_factory_that_raises_fails_the_attempt_and_is_asked_again(site):
    site.queue.provide(Printer, lambda: Printer(ran.pop()))
    Print().dispatch()
    assert site.work() == ["retry"]
    ran.append("back")
    assert site.hurry() == ["done"]


@pytest.mark.parametrize(
    ("annotation", "message"),
    [(int, "Arguments go in"), (Order, "Arguments go in"), ("Unknown", "TYPE_CHECKING")],
)
def test_what_is_no_service_is_never_made_up(site, annotation, message):
    class Confused(Job):
        def handle(self, thing: annotation): ...

    with pytest.raises(DefinitionError, match=message):
        Confused().dispatch_sync()
