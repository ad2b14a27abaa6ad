"""`rq worker --config` imports this, so the app is loaded before each fork, as RQ advises."""

from redis import Redis
from rq import Queue
from rq.serializers import JSONSerializer

from benchmarks.app import redis_url, work

queue = Queue(connection=Redis.from_url(redis_url), serializer=JSONSerializer)


def dispatch(number):
    queue.enqueue(work, number, result_ttl=0)


def dispatch_many(numbers):
    queue.enqueue_many([Queue.prepare_data(work, (number,), result_ttl=0) for number in numbers])
