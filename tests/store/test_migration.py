"""A store that the real 0.2.0 has written, and goes on writing to, is migrated whole."""

import io
import random
import subprocess
import tarfile
from contextlib import closing
from pathlib import Path

import pytest
from support import old_release
from support.fleet import TESTS
from support.waiting import until, wait_for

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
        store.redis.set("fairkiq:migration", "", xx=True)  # as when its turn has run out
    assert store.redis.exists("fairkiq:migration")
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
        await until(lambda: not store.redis.exists("fairkiq:migration"))
    late = old("work")
    assert late.wait() == 1
    assert "storage format 2, and this release reads up to 1" in late.log
