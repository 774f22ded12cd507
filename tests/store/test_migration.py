"""A store that the real 0.2.0 has written, and goes on writing to, is migrated whole."""

import io
import json
import random
import subprocess
import tarfile
from contextlib import closing
from pathlib import Path

import pytest
from support import old_release
from support.fleet import TESTS
from support.waiting import until, wait_for

import fairkiq
from fairkiq import ConfigError

FORMAT_1 = "e91b2fb"
COUNT = 12_000


@pytest.fixture(scope="module")
def old_source(tmp_path_factory):
    archive = subprocess.run(
        ["git", "archive", FORMAT_1, "src"], cwd=TESTS.parent, capture_output=True
    )
    if archive.returncode:
        pytest.skip(f"this copy of the repository lacks the commit {FORMAT_1}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder := tmp_path_factory.mktemp("old"))
    return folder / "src"


@pytest.fixture
def old(fleet, old_source):
    with closing(old_release.app):
        yield lambda *args: fleet.python(
            "-m", "support.old_release", *map(str, args), PYTHONPATH=f"{old_source}:{TESTS}"
        )


def lines(name):
    return Path(name).read_text().split("\n")[:-1] if Path(name).exists() else []


def test_it_survives_kills_while_an_old_producer_pushes(fleet, store, old):
    def moved():
        return store.redis.zcard("fairkiq:set:schedule")

    assert old("fill", COUNT).wait() == 0
    app, producer = old_release.app, old("push")
    fleet.write("worker.toml", "lease = 1")
    start = ("worker", "support.old_release:app", "-C", "worker.toml")
    for threshold in sorted(random.Random(1).sample(range(1, COUNT // 2), 3)):
        worker = fleet.fairkiq(*start)
        wait_for(lambda threshold=threshold: moved() >= threshold and "Migrating" in worker.log)  # noqa: B023
        worker.kill()
        store.forget("fairkiq:migrator")  # as when its turn has run out
    assert not store.redis.sismember("fairkiq:migration", "work")
    fleet.fairkiq(*start).logs("The migration is done")
    pushed = len(lines("pushed"))
    wait_for(lambda: len(lines("pushed")) > pushed + 10)
    fleet.open_gate()
    assert producer.wait() == 0
    wait_for(lambda: set(lines("pushed")) <= set(lines("ran")) and not store.pending())

    assert [store.redis.zcard(name) for name in ("schedule", "retry", "dead")] == [2, 0, 0]
    assert (moved(), app.admin.tenant("a|b").status().weight) == (COUNT + 3, 3)
    done, retrying, to_cancel = map(app.ref, lines("jids"))
    owned = store.redis.zrange("fairkiq:owned:a%7Cb", 0, -1)
    assert {f"job {done.jid}".encode(), b"cron shop yearly"} <= set(owned)
    assert sum(one.startswith(b"batch ") for one in owned) == 1

    # Locks, records and the batch go on from where they were.
    assert (done.result(), to_cancel.cancel(), moved()) == (42, True, COUNT + 2)
    assert old_release.tied.using(tenant="a|b").enqueue("retrying").jid == retrying.jid
    old_release.debounced.using(tenant="a|b").enqueue("debounced")
    assert moved() == COUNT + 2
    assert app.admin.cron.remove("yearly")
    old_release.policy.invalidate("suspended")
    assert app.admin.jobs("scheduled", job="Ruby").delete() == app.admin.jobs("dead").retry() == 1
    for name in ("schedule", "retry"):
        store.make_due(name)
    wait_for(lambda: not store.pending("schedule", "retry") and not store.held())
    once = ["done", "retrying", "dead", "callback", "debounced", "large", "no tenant"]
    once += ("held", *(f"old {number}" for number in range(COUNT)))
    ran = [one for one in lines("ran") if not one.startswith("new")]
    assert sorted(one for one in ran if one != "running") == sorted(once)
    assert "running" in ran  # perhaps twice, since workers were being killed


async def test_old_and_new_workers_never_share_a_store(fleet, store, old):
    worker = old("work")
    wait_for(lambda: lines("pushed"))
    with pytest.raises(ConfigError, match=r"earlier fairkiq are running .* Stop them first"):
        await old_release.app.worker().__aenter__()
    fleet.open_gate()
    assert worker.wait() == 0
    async with old_release.app.worker():
        await until(lambda: store.redis.sismember("fairkiq:migration", "work"))
    late = old("work")
    assert late.wait() == 1
    assert "storage format 2, and this release reads up to 1" in late.log


def test_a_new_producer_writes_what_the_old_workers_of_a_store_can_run(fleet, store, old):
    worker = old("work")
    wait_for(lambda: lines("pushed"))
    with fairkiq.tenant("acme"):
        old_release.plain.enqueue("large", "x" * 100_000)
        ref = old_release.tied.using(delay=0.01).enqueue("later", "x" * 100_000)
    assert ref.result(30) == 42
    wait_for(lambda: sorted(lines("ran")) == ["large", "later"] and not store.pending())
    fleet.open_gate()
    assert worker.wait() == 0
    store.forget("fairkiq:bulky")  # which only a worker of today clears


async def test_each_worker_migrates_the_queues_that_it_serves(app, store):
    job = {"class": "job", "args": [], "tenant_id": "acme"}
    store.redis.zadd("retry", {json.dumps(job | {"queue": name}): 4e9 for name in "abc"})
    store.redis.set("fairkiq:format", 1)
    for queue, left in (("a", "bc"), ("b", "c")):
        async with app.worker(queues=[queue]):
            await until(lambda queue=queue: store.redis.sismember("fairkiq:migration", queue))
        assert [json.loads(one)["queue"] for one in store.redis.zrange("retry", 0, -1)] == [*left]
    assert app.admin.tenant("acme").purge() == 3


async def test_a_newer_format_is_refused(app, store):
    store.redis.set("fairkiq:format", 3)
    work, message = app.job(name="work")(lambda text: None), "format 3, .* Upgrade fairkiq"
    with pytest.raises(ConfigError, match=message):
        work.enqueue("x" * 100_000)
    with pytest.raises(ConfigError, match=message):
        await work.aenqueue("")
    with pytest.raises(ConfigError, match=message):
        await app.worker().__aenter__()
    assert store.redis.keys() == [b"fairkiq:format"]
