"""Bulk jobs, and quick jobs under a lock."""

import os
import time

from flask_queueing import Job
from flask_queueing.middleware import WithoutOverlapping

from .parts import Row, db, lab_file, note


class Part(Job):
    text: str

    bulk = 8
    tries = 1
    timeout = 1

    def handle(self):
        db.session.add(Row(text=f"part {self.text}"))
        if self.text == "crashes":
            os._exit(1)
        if self.text == "hangs":
            note(self.job_id, "start", attempt=self.attempt)
            time.sleep(60)


class PatientPart(Part):
    timeout = 60


class Exclusive(Job):
    """It fails if another is running at the same time."""

    tries = 1

    def middleware(self):
        return [WithoutOverlapping()]

    def handle(self):
        lab_file("exclusive").mkdir()
        time.sleep(0.0005)
        lab_file("exclusive").rmdir()
