import asyncio

import uvloop
from saq import Queue, Worker

from benchmarks.accounts import IN_FLIGHT, call
from benchmarks.app import redis_url


async def call_task(context, *, number):
    await call(number)


def queue_calls(numbers):
    async def send():
        queue = Queue.from_url(redis_url)
        for number in numbers:
            await queue.enqueue("call_task", number=number, ttl=-1, timeout=60)
        await queue.disconnect()

    asyncio.run(send())


async def work():
    # Each of its tasks waits for a job on a connection of its own.
    queue = Queue.from_url(f"{redis_url}?max_connections={2 * IN_FLIGHT}")
    await Worker(queue, [call_task], concurrency=IN_FLIGHT).start()


if __name__ == "__main__":
    uvloop.run(work())
