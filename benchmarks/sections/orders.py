"""What a shop feels: the cost of a dispatch to its request, and how fast invoices go out."""

import time
from statistics import median

from aiosmtpd.controller import Controller

from benchmarks import producer
from benchmarks.board import rate
from benchmarks.rig import WORK, new_rig
from tests.support import free_port

STOCK_RQ = "rq worker -S json --quiet emails"
SIMPLE_RQ = f"{STOCK_RQ} --worker-class rq.worker.SimpleWorker"


def time_transaction(run, store, outbox):
    with new_rig(store, QUEUE_OUTBOX=outbox) as rig:
        with rig.worker():  # As in production, a worker has switched a SQLite file to WAL.
            rig.waits(rig.produce(producer.trickle, [0], gap=0))
        # In turns, so that a slow spell of the disk hits both alike.
        pairs = [
            (rig.call("place_order", with_job=False), rig.call("place_order", with_job=True))
            for _ in range(run.size(500))
        ]
    without_job, with_job = map(median, zip(*pairs, strict=True))
    return {"added": with_job - without_job}


def transaction(run):
    measure = "Added to the order's transaction, ms"
    for store in run.stores:
        added = run.median(time_transaction, run, store, "true")["added"]
        if store == "redis":
            direct = run.median(time_transaction, run, store, "false")["added"]
            run.ratio(measure, store, added, "no outbox", direct)
        else:
            run.figure(measure, store, added)


class Inbox:
    def __init__(self):
        self.arrivals = []

    async def handle_DATA(self, server, session, envelope):
        assert b"application/pdf" in envelope.content
        self.arrivals.append(time.monotonic())
        return "250 OK"


def time_invoices(run, worker):
    count, inbox = run.size(100, least=3), Inbox()
    smtp = Controller(inbox, hostname="127.0.0.1", port=free_port(), server_hostname="localhost")
    settings = {"SECRET_KEY": "benchmark", "MAIL_SERVER": "127.0.0.1", "MAIL_PORT": str(smtp.port)}
    smtp.start()
    try:
        with new_rig("redis", "benchmarks.shop", **settings) as rig:
            rig.call("place_orders", count)
            with rig.worker(worker):
                rig.wait(lambda: len(inbox.arrivals) >= 3)
                deadline = inbox.arrivals[0] + 10
                rig.wait(lambda: len(inbox.arrivals) >= count or time.monotonic() > deadline)
                return {"rate": rate(inbox.arrivals[:])}
    finally:
        smtp.stop()


def invoices(run):
    if "redis" not in run.stores:
        return
    ours = run.median(time_invoices, run, WORK)["rate"]
    for name, worker in ("rq", STOCK_RQ), ("rq-simple", SIMPLE_RQ):
        if name in run.options.peers:
            theirs = run.median(time_invoices, run, worker)["rate"]
            run.ratio("Invoices a second", "redis", ours, name, theirs)
