import tally
from celery import Celery

app = Celery("bench", broker=tally.URL)
app.conf.update(task_ignore_result=True, worker_prefetch_multiplier=100)


@app.task(name="noop")
def noop(number, text, flag):
    tally.work(number)


if __name__ == "__main__":
    tally.fill(single=tally.singly(noop.delay))
