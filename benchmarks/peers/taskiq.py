import asyncio

from taskiq_redis import RedisStreamBroker

from benchmarks.accounts import call
from benchmarks.app import redis_url

# A stream lets a job outlive its worker, as ours does.
broker = RedisStreamBroker(redis_url, xread_count=500)
call_task = broker.register_task(call, "call")


def queue_calls(numbers):
    async def send():
        await broker.startup()
        for number in numbers:
            await call_task.kiq(number)
        await broker.shutdown()

    asyncio.run(send())
