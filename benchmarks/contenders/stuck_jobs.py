import os
import time

from fairkiq import App

app = App(url=os.environ["BENCH_URL"])


@app.job
def stuck():
    with open(os.environ["BENCH_RESULT"], "a") as starts:
        print(time.time(), file=starts)
    time.sleep(3600)
