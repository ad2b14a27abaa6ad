import dramatiq
from dramatiq.brokers.redis import RedisBroker

from benchmarks.app import redis_url, work

dramatiq.set_broker(RedisBroker(url=redis_url))
dispatch = dramatiq.actor(work).send
