"""Jobs with durable steps, for real workers."""

import time

from flask_queueing import Event, step

from .jobs import Quick


class Approved(Event):
    job_id: str

    def wait_key(self):
        return self.job_id


class Stepping(Quick):
    tries = 1
    keep_for = 600

    def write_step(self, name):
        step.run(name, lambda: self.write(name))

    def hold_then_write(self):
        self.note("holding")
        self.hold()
        self.write("held")


class ThreeSteps(Stepping):
    """Its second step lasts until the test lets it go."""

    def work(self):
        self.write_step("first")
        step.run("held", self.hold_then_write)
        self.write_step("last")


class TwoTries(ThreeSteps):
    tries = 2
    backoff = 0


class LongHaul(Stepping):
    """Each step is well within the timeout, and together they are far past it."""

    timeout = 2

    def work(self):
        for _ in step.each("naps", range(20), size=1):
            time.sleep(0.15)


class Approval(Stepping):
    def work(self):
        self.write_step("asked")
        step.sleep("a moment", 0.2)
        step.wait_for("approval", Approved, key=self.job_id)
        self.write_step("approved")
