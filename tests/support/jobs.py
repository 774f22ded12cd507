"""The app that worker processes run in tests. Jobs write what they do to ./ledger."""

import asyncio
import ctypes
import json
import logging
import multiprocessing
import os
import signal
import subprocess
import time

import fairkiq

app = fairkiq.App(jobs=[], defaults={"queue": "work"})


def note(event, **facts):
    if job := fairkiq.current_job():
        facts |= {"args": job.args, "attempt": job.attempt, "priority": job.priority}
    with open("ledger", "a") as ledger:
        ledger.write(json.dumps({"event": event, "pid": os.getpid(), **facts}) + "\n")


for event in ("startup", "quiet", "shutdown"):
    app.on(event)(lambda event=event: note(event))
app.on("death")(lambda job, error: note("death", error=type(error).__name__))


@app.tenant_policy(ttl=3600)
def policy(request):
    return not os.path.exists(f"suspended-{request.tenant[:20]}")


@app.job
def quick(*args):
    note("done")


@app.job
def brief(number):
    time.sleep(0.002)
    note("done")


@app.job
def gated(*args):
    note("started")
    while not os.path.exists("gate"):
        time.sleep(0.005)
    note("done")


@app.job(timeout=6 * 3600, queue="hang")
def patient(*args):
    gated(*args)


@app.job
async def async_gated(*args):
    note("started")
    try:
        while not os.path.exists("gate"):
            await asyncio.sleep(0.005)
    except asyncio.CancelledError:
        note("cancelled")
        raise
    note("done")


@app.job
def poison():
    note("poison")
    time.sleep(0.05)
    os.kill(os.getpid(), signal.SIGKILL)


@app.job
def bystander(number):
    time.sleep(0.15)
    note("done")


@app.job
async def block_loop(seconds):
    note("started")
    time.sleep(seconds)
    note("done")


@app.job
def hold_gil(seconds):
    note("started")
    ctypes.PyDLL(None).sleep(seconds)
    note("done")


@app.job
def fail(message):
    logging.getLogger("shop").info("about to say %s", message)
    raise ValueError(message)


@app.job
def use_a_pool():
    with multiprocessing.get_context("fork").Pool(2) as pool:  # leaving it sends them TERM
        note("done", result=pool.map(abs, [-1, -2]))


@app.job
def terminate_newborns(count):
    codes = set()
    for _ in range(count):
        process = multiprocessing.get_context("fork").Process(target=time.sleep, args=[5])
        process.start()
        process.terminate()
        process.join()
        codes.add(process.exitcode)
    note("done", codes=list(codes), blocked=list(signal.pthread_sigmask(signal.SIG_BLOCK, [])))


def enqueue_quick(number):
    quick.enqueue(number)


@app.job
def spawn_producers():
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        pool.map(enqueue_quick, [1, 2])


def enqueue_as(tenant):
    with fairkiq.tenant(tenant):
        quick.enqueue(f"stated {tenant}")


@app.job
def enqueue_from_a_pool(method):
    with multiprocessing.get_context(method).Pool(1) as pool:
        try:
            pool.map(enqueue_quick, ["unstated"])
        except fairkiq.ArgumentError as error:
            note("refused", why=str(error))
        pool.map(enqueue_as, [fairkiq.current_tenant(), None])


@app.job
def shell_out():
    with subprocess.Popen(["sleep", "600"]) as process:
        note("started", child=process.pid)


@app.job
async def exit_in_a_task():
    async def leave():
        raise SystemExit(2)

    await asyncio.gather(leave())


@app.job(timeout=0.2, retry=1, backoff=0, track=600, queue="hang")
def hang(how):
    note("started")
    if fairkiq.current_job().attempt == 1:
        time.sleep(600) if how == "sleep" else ctypes.PyDLL(None).sleep(600)
    note("done")


@app.job(timeout=0.2, retry=0)
async def async_hang():
    note("started")
    time.sleep(600)


@app.job(timeout=0.1, retry=1, backoff=0, dead=False)
async def offload():
    def call():
        note("started")
        time.sleep(0.6)
        note("done")

    await asyncio.to_thread(call)


@app.job(track=600, queue="hang")
async def offload_until_stopped():
    def call():
        note("started")
        while not fairkiq.stopping():
            time.sleep(0.005)
        note("stopping")
        gated()

    await asyncio.to_thread(call)


@app.job(track=600, queue="hang")
async def report_until_stopped(message):
    fairkiq.progress(1, 2000, message)
    await asyncio.Event().wait()


@app.job(track=600, timeout=1, queue="hang")
async def offload_for_good():
    note("started")
    await asyncio.to_thread(time.sleep, 600)


@app.job(timeout=0.2, retry=0, queue="hang")
class SlowToMake:
    def __init__(self):
        time.sleep(600)

    def perform(self): ...


@app.job(retry=False)
def export(rows, crash_at=()):
    for row in range(fairkiq.cursor(0), rows):
        note("row", row=row)
        fairkiq.checkpoint(row + 1)
        if row in crash_at:
            os.kill(os.getpid(), signal.SIGKILL)
        while row == 2 and not (os.path.exists("gate") or fairkiq.stopping()):
            time.sleep(0.005)
    note("done")


hoard = []


@app.job
def leak(megabytes):
    hoard.append(b"x" * megabytes * 2**20)
    note("done")


@app.job
def tick():
    note("tick", tick=fairkiq.current_job().tick.timestamp())


if expression := os.environ.get("TEST_CRON"):
    app.cron(expression, tick.bind(), catch_up="all")


@app.job(name="PythonEcho", queue="python")
def echo(*args, **kwargs):
    app.remote("RubyEcho", queue="ruby").enqueue(*args, **kwargs)
