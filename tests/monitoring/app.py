"""An app for real workers, which print the alerts that they send and the spans that they end."""

from flask import Flask
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter

from flask_queueing import Queueing, signals
from tests.support.site import db

app = Flask(__name__)
app.config.from_prefixed_env()
app.config["QUEUE_DISCOVER"] = ()  # Or it would take the package `tests.jobs` for its own.
db.init_app(app)
queue = Queueing(app, db)

provider = TracerProvider()
exporter = ConsoleSpanExporter(formatter=lambda span: f"span of {span.name}\n")
provider.add_span_processor(BatchSpanProcessor(exporter))
queue.trace(provider)


@signals.failure_share_high.connect_via(app)
def report(app, queue, value):
    print(f"alert on {queue}", flush=True)
