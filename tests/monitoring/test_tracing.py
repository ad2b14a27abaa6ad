import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from flask_queueing import Chain, Job
from tests.support.site import Boom, Say, on, ran

pytest_plugins = ["tests.support.site_fixtures"]


class Peek(Job):
    async def handle(self):
        ran.append(trace.get_current_span().name)


class GiveUp(Job):
    def handle(self):
        self.fail("No such customer.")


class Later(Job):
    def handle(self):
        self.release(600)


class Secret(Job):
    password: str

    encrypted = True

    def handle(self):
        raise ValueError(self.password)


@pytest.fixture
def exporter():
    return InMemorySpanExporter()


@pytest.fixture
def tracer(site, exporter):
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    site.queue.trace(provider)
    return provider.get_tracer("test")


@on("sqlite", "redis")
def test_each_job_has_a_span_of_its_own_linked_to_the_request(site, tracer, exporter):
    with tracer.start_as_current_span("POST /orders"):
        job_id = Peek().dispatch(queue="emails").id
        Chain(Say(), Say()).dispatch()
    site.work()
    request, *jobs = exporter.get_finished_spans()
    assert [span.name for span in jobs] == ["Say", "Say", "Peek"]
    for span in jobs:
        assert [link.context.span_id for link in span.links] == [request.context.span_id]
        assert (span.parent, span.kind) == (None, trace.SpanKind.CONSUMER)
    assert ran[-1] == "Peek"
    assert jobs[-1].attributes["messaging.message.id"] == job_id
    assert jobs[-1].attributes["messaging.destination.name"] == "emails"
    assert jobs[-1].attributes["messaging.operation.name"] == "process"


def test_a_job_dispatched_outside_any_span_has_no_link(site, tracer, exporter):
    Say().dispatch()
    site.work()
    assert [span.links for span in exporter.get_finished_spans()] == [()]


def test_dispatch_sync_is_a_child_of_its_caller(tracer, exporter):
    with tracer.start_as_current_span("POST /orders"):
        Say().dispatch_sync()
    job, request = exporter.get_finished_spans()
    assert job.parent.span_id == request.context.span_id


def test_errors_mark_the_span_but_a_release_does_not_and_secrets_stay_out(site, tracer, exporter):
    site.queue.dispatch_many([Boom(), GiveUp(), Later(), Secret("hunter2")])
    site.work()
    boom, gave_up, later, secret = exporter.get_finished_spans()
    assert boom.status.description == "RuntimeError: It broke."
    assert "in handle" in boom.events[0].attributes["exception.stacktrace"]
    assert "No such customer." in gave_up.status.description
    assert later.status.is_ok
    assert not secret.status.is_ok
    assert "hunter2" not in secret.to_json()
