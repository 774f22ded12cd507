import asyncio

import tally
import uvloop
from taskiq_redis import ListQueueBroker

broker = ListQueueBroker(tally.URL, socket_timeout=None, max_connection_pool_size=200)


@broker.task(task_name="noop")
async def noop(number, text, flag):
    if tally.WAIT:
        await asyncio.sleep(tally.WAIT)
        tally.count()
    else:
        tally.work(number)


async def enqueue(tasks, calls):
    await broker.startup()
    await tally.from_tasks(tasks, noop.kiq, calls)
    await broker.shutdown()


if __name__ == "__main__":
    tally.fill(
        single=lambda calls: uvloop.run(enqueue(1, calls)),
        concurrent=lambda calls: uvloop.run(enqueue(100, calls)),
    )
