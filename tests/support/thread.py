"""One thread of a worker's child, in the test's own process, so that a test can pick each claim."""

import contextvars
import math

from flask_queueing.attempts.grouping import claim_whole_groups
from flask_queueing.format.outcomes import RETURNED
from flask_queueing.rules.settling import settle
from flask_queueing.support.ids import new_id
from flask_queueing.worker.process_state import ProcessState
from flask_queueing.worker.protocol import Claim
from flask_queueing.worker.thread_loop import ThreadLoop


class Notebook(list):
    """Stands in for the journal."""

    is_in_a_forked_copy = False

    def write(self, entry, ring=False):
        self.append(entry)

    def pass_on(self, notice):
        pass

    def forget_notices(self):
        pass


class Thread:
    def __init__(self, site):
        self.site, self.journal = site, Notebook()
        self._loop = ThreadLoop(site.setup, ProcessState(), self.journal, on_main_thread=True)

    def claim(self, size):
        token = f"{new_id()}.0.0"
        return claim_whole_groups(lambda most: self.site.driver.claim("default", most, token), size)

    def run(self, jobs, **details):
        """Returns each job with its ending, and settles none."""
        self.journal.clear()
        contextvars.Context().run(self._loop.run_claim, Claim(jobs, math.inf, **details))
        waiting, running, ended = {job.id: job for job in jobs}, [], []
        for entry in self.journal:
            if running:
                ended += zip(running, [entry.ended, *entry.ended_too], strict=True)
            if not entry.over:
                running = [waiting.pop(each) for each in [next(iter(waiting)), *entry.starting_too]]
        return ended + [(job, RETURNED) for job in waiting.values()]

    def step(self, size=1):
        """Claim, run and settle once, with any calls of `failed()`. Returns the outcomes' kinds."""
        ended = self.run(jobs) if (jobs := self.claim(size)) else []
        for hook in settle(self.site.driver, ended).hooks:
            settle(self.site.driver, self.run([hook]))
        return [ending.kind for _, ending in ended]

    def work(self, size=1):
        """Go on until no job is due. Jobs that were only handed back are left out."""
        kinds = []
        while more := self.step(size):
            kinds += more
            assert len(kinds) < 5000, "The jobs spin."
        return [kind for kind in kinds if kind != "returned"]
