import tally
from huey import RedisHuey

huey = RedisHuey("bench", url=tally.URL, results=False)


@huey.task()
def noop(number, text, flag):
    tally.work(number)


if __name__ == "__main__":
    import on_huey  # huey names a task after its module

    tally.fill(single=tally.singly(on_huey.noop))
