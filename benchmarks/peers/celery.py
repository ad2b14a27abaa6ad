from celery import Celery

from benchmarks.app import redis_url, work

celery = Celery(broker=redis_url)
# A late acknowledgement lets a job outlive its worker, as ours does.
dispatch = celery.task(work, acks_late=True, ignore_result=True).delay
