"""A program for the code of 0.2.0, and the same jobs for today's workers.

`fill COUNT` leaves a job in every place, and COUNT more in the schedule. `push` goes on enqueueing
until there is a file named gate. `work` is a worker that runs until then.
"""

import asyncio
import os
import sys
import time

import fairkiq

app = fairkiq.App("shop", jobs=[], defaults={"queue": "work", "backoff": 3600})
IS_OLD = __name__ == "__main__"


def note(file, text):
    with open(file, "a") as lines:
        lines.write(f"{text}\n")


async def run(what, padding=""):
    if IS_OLD and what == "running":
        await asyncio.Event().wait()
    if IS_OLD and what in ("retrying", "dead"):
        raise ValueError(what)
    note("ran", what)
    return 42


plain = app.job(name="plain")(run)
tied = app.job(name="tied", unique=True, track=86_400, retry=1)(run)
debounced = app.job(name="debounced", debounce=3600)(run)
policy = app.tenant_policy(at="run")(lambda request: not (IS_OLD and request.tenant == "suspended"))


async def fill(count):
    with fairkiq.tenant("a|b"):
        done = tied.enqueue("done")
        note("jids", done.jid)
        note("jids", tied.enqueue("retrying").jid)
        with app.batch(on_success=plain.bind("callback")):
            plain.using(retry=0).enqueue("dead")
        tied.enqueue("running")
        app.admin.cron.add("yearly", "@yearly", plain.bind("cron"))
    plain.using(tenant="suspended").enqueue("held")
    async with app.worker(timeout=0):
        while (t := app.admin.totals()).waiting or (t.held, t.retrying, t.dead) != (1, 1, 1):
            await asyncio.sleep(0.01)
        await done.aresult(30)
    with fairkiq.tenant("a|b"):
        note("jids", tied.using(delay=3600).enqueue("to cancel").jid)
        debounced.enqueue("debounced")
        plain.using(delay=3600).enqueue("large", "x" * 1_000_000)
        app.remote("Ruby").using(delay=86_400).enqueue()
    plain.using(delay=3600).enqueue("no tenant")
    app.admin.tenant("a|b").configure(weight=3)
    app.enqueue_many(plain.using(tenant=n % 50, delay=3600).bind(f"old {n}") for n in range(count))


async def work():
    async with app.worker():
        note("pushed", "")
        while not os.path.exists("gate"):
            await asyncio.sleep(0.01)


def push():
    number = 0
    while not os.path.exists("gate"):
        plain.using(tenant=number % 3, delay=number % 2 * 0.05).enqueue(f"new {number}")
        note("pushed", f"new {number}")
        number += 1
        time.sleep(0.005)


if IS_OLD:
    assert not hasattr(fairkiq, "Plan"), "this is not the old release"
    match sys.argv[1:]:
        case ["fill", count]:
            asyncio.run(fill(int(count)))
        case ["work"]:
            asyncio.run(work())
        case ["push"]:
            push()
