"""A store's whole state as JSON, and the state that each format's fixture holds.

For a new format, write its fixture with `PYTHONPATH=tests python -m support.stored`, and leave the
older ones as they are.
"""

import asyncio
import json
import tempfile
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import redis

import fairkiq
from fairkiq import Limit
from fairkiq.store.redis.keys import FORMAT
from support.server import Server
from support.waiting import until

LARGE = Decimal("1" * 33_000)
FIXTURES = Path(__file__).parents[1] / "data" / "stored"
TIMED = ("schedule", "retry", "dead", "fairkiq:leases", "fairkiq:batches", "fairkiq:reviews:")
TIMED += ("fairkiq:set:", "fairkiq:due")


def define(app, body):
    def job(name, **options):
        async def run(place: str, *, price: Decimal = Decimal(0)):
            return await body(place, price)

        return app.job(name=name, queue="work", backoff=3600, **options)(run)

    return job("plain", retry=1), job("tied", unique=True, track=86_400), job("frail", retry=0)


async def fill(app, store):
    async def misbehave(place, price):
        if place == "running":
            await fairkiq.acheckpoint(41)
            await asyncio.Event().wait()
        if place != "done":
            raise ValueError(place)
        return 42

    plain, unique, frail = define(app, misbehave)
    app.tenant_policy(at="run", ttl=3600)(lambda request: request.tenant != "suspended")
    plain.using(tenant="acme").enqueue("retrying")
    frail.using(tenant="acme").enqueue("dead")
    unique.enqueue("running")
    unique.enqueue("done")
    plain.using(tenant="suspended", priority=2).enqueue("held")
    worker = app.worker(timeout=0)
    async with worker:
        await until(lambda: (store.claimed(), store.held(), store.waiting()) == (1, 1, 0))
        worker.quiet()
        await until(lambda: app.admin.workers()[0].quiet)
        with fairkiq.tenant("a|b é"), app.batch(on_success=plain.bind("callback")):
            unique.using(priority=5, custom={"trace": 2**63 - 1}).enqueue(
                "waiting", price=Decimal("1.10")
            )
        plain.using(delay=3600).enqueue("scheduled")
        plain.using(delay=3600, tenant="acme").enqueue("large", price=LARGE)
        store.push("plain", "from Ruby", queue="work")
        app.admin.tenant("paused").configure(weight=3, limit=Limit(2, "10/m"))
        app.admin.tenant("paused").pause()
        plain.using(tenant="paused").enqueue("paused")
        app.admin.cron.add("yearly", "@yearly", plain.bind("cron"), tz="Europe/Berlin")
        identity = app.admin.workers()[0].identity
        return json.dumps(dump(store), indent=1).replace(identity, "host:1:000000000000")


def dump(store):
    """Without the keys that expire within minutes."""
    client = redis.Redis.from_url(store.url, decode_responses=True, protocol=2)
    read = {
        "string": client.get,
        "hash": client.hgetall,
        "list": lambda key: client.lrange(key, 0, -1),
        "set": lambda key: sorted(client.smembers(key)),
        "zset": lambda key: dict(client.zrange(key, 0, -1, withscores=True)),
    }
    keys = {}
    with client:
        for key in sorted(client.keys()):
            if (ttl := client.ttl(key)) == -1 or ttl > 300:
                keys[key] = {
                    "type": (kind := client.type(key)),
                    "ttl": ttl,
                    "value": read[kind](key),
                }
    return {"taken_at": store.now(), "keys": keys}


def load(store, file, age):
    """As if it had been stored `age` seconds ago."""
    state, client = json.loads(file.read_text()), store.redis
    shift = store.now() - age - state["taken_at"]
    for key, entry in state["keys"].items():
        match entry["type"], entry["value"]:
            case "string", value:
                client.set(key, value)
            case "hash", value:
                client.hset(key, mapping=value)
            case "list", value:
                client.rpush(key, *value)
            case "set", value:
                client.sadd(key, *value)
            case "zset", value:
                client.zadd(key, {m: s + shift * key.startswith(TIMED) for m, s in value.items()})
        if entry["ttl"] > 0:
            client.expire(key, entry["ttl"])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        server = Server(folder)
        try:
            with closing(fairkiq.App("shop", url=server.url, jobs=[])) as shop:
                text = asyncio.run(fill(shop, server))
        finally:
            server.stop()
    with (FIXTURES / f"format-{FORMAT}.json").open("x") as fixture:
        print(text, file=fixture)
