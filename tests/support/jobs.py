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
def shell_out():
    with subprocess.Popen(["sleep", "600"]) as process:
        note("started", child=process.pid)


@app.job
async def exit_in_a_task():
    async def leave():
        raise SystemExit(2)

    await asyncio.gather(leave())


@app.job(name="PythonEcho", queue="python")
def echo(*args, **kwargs):
    app.remote("RubyEcho", queue="ruby").enqueue(*args, **kwargs)
