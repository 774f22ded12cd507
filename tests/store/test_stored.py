"""What any release has stored opens whole. These fixtures never change."""

import asyncio
from decimal import Decimal

import pytest
from support import stored
from support.waiting import until

import fairkiq
from fairkiq import Limit
from fairkiq.store.redis.keys import FORMAT

PLACES = {
    "waiting": ["from Ruby", "paused", "waiting"],
    "running": ["running"],
    "scheduled": ["scheduled"],
    "retrying": ["retrying"],
    "dead": ["dead"],
    "held": ["held"],
}


@pytest.mark.parametrize("number", range(1, FORMAT + 1))
async def test_a_store_of_each_format_opens_whole(make_app, store, number):
    stored.load(store, stored.FIXTURES / f"format-{number}.json", age=7200)
    app, runs = make_app("shop"), {}

    async def note(place, price):
        job = fairkiq.current_job()
        runs[place] = job.tenant, job.priority, job.attempt, job.custom, price, fairkiq.cursor(None)

    _, unique, _ = stored.define(app, note)
    admin, paused = app.admin, app.admin.tenant("paused")
    places = PLACES | ({"scheduled": ["large", "scheduled"]} if number > 1 else {})
    assert {place: sorted(job.args[0] for job in admin.jobs(place)) for place in places} == places
    assert [(one.name, one.tz, one.args) for one in admin.cron.list()] == [
        ("yearly", "Europe/Berlin", ["cron"])
    ]
    status = paused.status()
    assert (status.paused, status.weight, status.limit) == (True, 3, Limit(2, "10/m"))
    assert unique.enqueue("running").reason == "duplicate"
    records = [app.ref(key.decode().rpartition(":")[2]) for key in store.keys("fairkiq:job:*")]
    assert [ref.result() for ref in records if ref.status().state == "done"] == [42]

    admin.cron.remove("yearly")
    paused.resume()
    assert admin.jobs("dead").retry() == 1
    async with app.worker(lease=1):
        await until(lambda: len(runs) == 8 + number and not store.pending())
        await until(lambda: store.redis.ttl("fairkiq:migration") != -1)
        await asyncio.gather(*(ref.aresult(30) for ref in records))

    ordinary = (None, 0, 1, {}, 0, None)
    acme = "acme" if number > 1 else None
    if number > 1:
        assert runs.pop("large") == (acme, 0, 1, {}, stored.LARGE, None)
    assert runs == {
        "waiting": ("a|b é", 5, 1, {"trace": 2**63 - 1}, Decimal("1.10"), None),
        "callback": ("a|b é", *ordinary[1:]),
        "paused": ("paused", *ordinary[1:]),
        "held": ("suspended", 2, *ordinary[2:]),
        "running": (*ordinary[:-1], 41),
        "retrying": (acme, 0, 2, *ordinary[3:]),
        "dead": (acme, *ordinary[1:]),
        **dict.fromkeys(("scheduled", "from Ruby"), ordinary),
    }
