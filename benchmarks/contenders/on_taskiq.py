import tally
import uvloop
from taskiq_redis import ListQueueBroker

broker = ListQueueBroker(tally.URL, socket_timeout=None)


@broker.task(task_name="noop")
async def noop(number, text, flag):
    tally.count()


async def enqueue_each(calls):
    await broker.startup()
    for args in calls:
        await noop.kiq(*args)
    await broker.shutdown()


if __name__ == "__main__":
    tally.fill(single=lambda calls: uvloop.run(enqueue_each(calls)))
