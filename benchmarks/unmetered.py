"""The app with a worker that records no metrics, to compare with."""

from flask_queueing.monitoring.recorder import Recorder

from .ours import app, dispatch_many, install

__all__ = ["app", "dispatch_many", "install"]

Recorder.record = lambda self, attempts, skew: None
