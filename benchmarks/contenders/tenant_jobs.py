"""The worker's side of benchmarks/tenants.py. Jobs append what they measure to the result file."""

import gc
import os
import sys
import time

import tally

import fairkiq

app = fairkiq.App(url=tally.URL, defaults={"queue": "default"})
results = os.open(os.environ["BENCH_RESULT"], os.O_WRONLY | os.O_APPEND)

if ttl := os.environ.get("BENCH_POLICY_TTL"):
    app.tenant_policy(ttl=float(ttl))(lambda request: True)

for number in range(int(os.environ.get("BENCH_IDLE_QUEUES", 0))):
    app.job(name=f"idle{number}", queue=f"idle{number}")(lambda: None)


@app.job
def noop(number, text, flag):
    tally.count()


@app.job
def nap(seconds):
    time.sleep(seconds)


@app.job
def probe():
    os.write(results, f"{time.time() - fairkiq.current_job().enqueued_at}\n".encode())


@app.job
def timed_nap(who, seconds):
    started = time.time()
    time.sleep(seconds)
    os.write(results, f"{who} {started} {time.time()}\n".encode())


@app.job
def count_blocks():
    gc.collect()
    os.write(results, f"{sys.getallocatedblocks()}\n".encode())
