import tally

from fairkiq import App

app = App(url=tally.URL)


@app.job
def noop(number, text, flag):
    tally.count()


@app.job
async def async_noop(number, text, flag):
    tally.count()


if __name__ == "__main__":
    tally.fill(
        single=tally.singly(noop.enqueue),
        bulk=lambda calls: app.enqueue_many(noop.bind(*args) for args in calls),
        bulk_async=lambda calls: app.enqueue_many(async_noop.bind(*args) for args in calls),
    )
