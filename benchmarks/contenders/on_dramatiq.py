import dramatiq
import tally
from dramatiq.brokers.redis import RedisBroker

dramatiq.set_broker(RedisBroker(url=tally.URL))


@dramatiq.actor
def noop(number, text, flag):
    tally.work(number)


if __name__ == "__main__":
    tally.fill(single=tally.singly(noop.send))
