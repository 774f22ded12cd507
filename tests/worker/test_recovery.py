"""Real worker processes: signals, crashes and dead hosts lose nothing."""

import json
import random
import re
from contextlib import suppress

import psutil
import pytest
from support import jobs
from support.waiting import wait_for


def numbers(notes):
    return sorted(note["args"][0] for note in notes)


@pytest.mark.parametrize("signal", ["TERM", "INT"])
@pytest.mark.parametrize("to_group", [False, True])
def test_a_stop_lets_running_jobs_finish(fleet, store, signal, to_group):
    jobs.app.enqueue_many([jobs.gated.bind(1), jobs.async_gated.bind(2), jobs.quick.bind(3)])
    worker = fleet.worker("-c", "2")
    fleet.noted("started", 2)
    (worker.signal_all if to_group else worker.signal)(signal)
    worker.logs("Waiting up to 25 s for 2 running jobs")
    fleet.open_gate()

    assert worker.wait() == 0
    assert numbers(fleet.notes("done")) == [1, 2]
    assert [job["args"] for job in store.take_waiting()] == [[3]]
    assert [len(fleet.notes(event)) for event in ("startup", "quiet", "shutdown")] == [1, 1, 1]
    assert store.redis.get("stat:processed") == b"2"


def test_jobs_that_outlast_the_timeout_go_back_unchanged_and_in_front(fleet, store):
    jobs.app.enqueue_many(job.bind(n) for n, job in enumerate([jobs.gated, jobs.async_gated] * 3))
    before = store.redis.lrange("fairkiq:lane:|work|0", 0, -1)
    worker = fleet.worker("-c", "4", "-t", "0.1")
    fleet.noted("started", 4)

    assert worker.stop() == 0
    assert store.redis.lrange("fairkiq:lane:|work|0", 0, -1) == before
    assert numbers(fleet.notes("cancelled")) == [1, 3]
    assert len(store.take_waiting()) == 6


@pytest.mark.parametrize("ending", ["shutdown", "crash"])
def test_priority_survives(fleet, ending):
    awkward = [2**63 - 1, [], {}]
    jobs.app.enqueue_many(jobs.gated.using(priority=n).bind(*awkward) for n in (80, 90, 100, 70))
    worker = fleet.worker("-t", "0", lease=1)
    fleet.noted("started", 4)
    worker.stop() if ending == "shutdown" else worker.kill()
    fleet.open_gate()

    reaper = fleet.worker("-q", "other", lease=1)
    if ending == "crash":
        reaper.logs("Put back 4")
    fleet.worker("-c", "1")
    done = fleet.noted("done", 4)
    assert [note["priority"] for note in done] == [100, 90, 80, 70]
    assert all(note["attempt"] == 1 and note["args"] == awkward for note in done)


def test_tstp_quiets_for_good(fleet, store):
    jobs.gated.enqueue(1)
    worker = fleet.worker(lease=1)
    fleet.noted("started")
    worker.signal("TSTP")
    fleet.noted("quiet")
    jobs.quick.enqueue(2)
    fleet.open_gate()
    [identity] = wait_for(lambda: store.redis.smembers("processes"))
    wait_for(lambda: store.redis.hmget(identity, "quiet", "busy") == [b"true", b"0"])

    worker.children()[0].kill()
    fleet.noted("quiet", 2)
    assert worker.stop() == 0
    assert numbers(fleet.notes("done")) == [1]
    assert len(store.take_waiting()) == 1


def test_ttin_logs_where_threads_and_tasks_are(fleet):
    jobs.app.enqueue_many([jobs.gated.bind(), jobs.async_gated.bind()])
    worker = fleet.worker()
    fleet.noted("started", 2)
    worker.signal("TTIN")
    worker.logs(", in gated").logs(", in async_gated")


def test_a_killed_child_is_replaced_and_its_jobs_rerun_at_once(fleet):
    jobs.app.enqueue_many(jobs.gated.bind(number) for number in range(10))
    worker = fleet.worker(lease=600)
    first = fleet.noted("started", 10)[0]["pid"]
    psutil.Process(first).kill()
    fleet.noted("started", 20)
    fleet.open_gate()

    done = fleet.noted("done", 10)
    assert numbers(done) == list(range(10))
    assert all(note["attempt"] == 1 and note["pid"] != first for note in done)
    assert f"Process {first} ended by signal 9" in worker.log


def test_another_host_finishes_a_dead_hosts_jobs_whatever_their_timeout(fleet, store):
    jobs.app.enqueue_many(jobs.patient.bind(number) for number in range(10))
    doomed = fleet.worker(lease=2, DYNO="host-a")
    fleet.noted("started", 10)
    survivor = fleet.worker(lease=2, DYNO="host-b")
    doomed.kill()
    fleet.open_gate()

    assert numbers(fleet.noted("done", 10)) == list(range(10))
    survivor.logs("Put back 10 unfinished jobs of host-a:")
    assert [name[:7] for name in store.redis.smembers("processes")] == [b"host-b:"]


def test_children_end_with_their_supervisor_and_hand_back_their_jobs(fleet, store):
    jobs.app.enqueue_many(jobs.gated.bind(number) for number in range(4))
    worker = fleet.worker("-p", "2", "-c", "2")
    assert len({note["pid"] for note in fleet.noted("started", 4)}) == 2
    worker.signal("KILL")
    wait_for(lambda: store.waiting() == 4 and not store.size("fairkiq:leases"))
    assert len(store.take_waiting()) == 4


def test_a_child_that_cannot_stop_is_killed_and_loses_nothing(fleet, store):
    jobs.hold_gil.enqueue(60)
    worker = fleet.worker("-t", "0")
    fleet.noted("started")
    assert worker.stop() == 0
    [job] = store.take_waiting()
    assert "fairkiq" not in job  # no crash is held against it


def test_a_job_that_kills_its_process_dies_and_bystanders_finish(fleet, store):
    jobs.app.enqueue_many([*map(jobs.bystander.bind, range(3)), jobs.poison.bind()])
    jobs.app.enqueue_many(map(jobs.bystander.bind, range(3, 6)))
    fleet.worker()
    wait_for(lambda: store.size("dead") and len(fleet.notes("done")) >= 6)

    [dead] = store.take("dead")
    assert (dead["class"], dead["error_class"]) == ("poison", "ProcessCrashed")
    assert set(numbers(fleet.notes("done"))) == set(range(6))
    assert 3 <= len(fleet.notes("poison")) <= 5
    assert [note["error"] for note in fleet.notes("death")] == ["ProcessCrashed"]


def test_random_kills_lose_none_of_ten_thousand_jobs(fleet, store):
    jobs.app.enqueue_many(map(jobs.brief.bind, range(10_000)))
    workers = [fleet.worker("-p", "2", lease=2) for _ in range(2)]
    chance = random.Random(1)
    for left in (9000, 7500, 6000, 4500, 3000):
        wait_for(lambda left=left: store.waiting() < left)
        chance.choice(wait_for(lambda: workers[0].children() + workers[1].children())).kill()
    workers[0].kill()

    wait_for(lambda: len(set(numbers(fleet.notes("done")))) == 10_000)
    wait_for(lambda: store.size("fairkiq:leases") == 2 and not store.claimed() + store.waiting())
    assert len(fleet.notes("done")) <= 10_000 + 7 * 10


@pytest.mark.parametrize("job", [jobs.block_loop, jobs.hold_gil], ids=repr)
def test_a_blocked_process_is_not_taken_for_dead(fleet, job):
    worker = fleet.worker(lease=1.5)
    ref = job.enqueue(5)
    fleet.noted("started")
    fleet.worker(lease=1.5)
    fleet.noted("done")
    assert len(fleet.notes("started")) == 1
    assert re.search(f"has not turned its event loop .* Running: {job.name} {ref.jid}", worker.log)


def test_a_frozen_workers_late_word_changes_nothing(fleet, store):
    jobs.gated.enqueue(1)
    frozen = fleet.worker(lease=1)
    fleet.noted("started")
    frozen.signal_all("STOP")
    other = fleet.worker(lease=1)
    fleet.noted("started", 2)
    other.signal_all("STOP")
    [identity] = store.redis.keys("fairkiq:claims:*")
    claim = store.redis.hgetall(identity)
    store.redis.zadd("fairkiq:leases", {identity.removeprefix(b"fairkiq:claims:"): 2e9})

    fleet.open_gate()
    frozen.signal_all("CONT")
    frozen.logs("lease is gone")
    jobs.quick.enqueue(2)
    assert numbers(fleet.noted("done", 2)) == [1, 2]
    assert store.redis.hgetall(identity) == claim
    other.signal_all("CONT")


def test_no_worker_process_is_a_fork_and_spawned_ones_can_enqueue(fleet):
    worker = fleet.worker("-p", "2")
    supervisor = psutil.Process(worker.popen.pid).cmdline()
    jobs.spawn_producers.enqueue()
    assert numbers(fleet.noted("done", 2)) == [1, 2]
    assert [child.cmdline() == supervisor for child in worker.children()] == [False, False]


@pytest.mark.parametrize("method", ["forkserver", "spawn"])
def test_a_process_that_a_tenants_job_starts_must_state_a_tenant(fleet, method):
    fleet.worker()
    jobs.enqueue_from_a_pool.enqueue(method)  # so that a fork server is there before any tenant
    fleet.noted("done", 3)
    jobs.enqueue_from_a_pool.using(tenant="acme").enqueue(method)
    assert "with fairkiq.tenant(" in fleet.noted("refused")[0]["why"]
    done = fleet.noted("done", 5)
    assert sorted(note["args"][0] for note in done[3:]) == ["stated None", "stated acme"]


def test_a_dead_hosts_jobs_come_back_although_every_expiring_key_is_evicted(fleet, store):
    jobs.gated.enqueue()
    doomed = fleet.worker(lease=1)
    fleet.noted("started")
    doomed.kill()
    fleet.worker(lease=1)
    evict = """
        for _, key in ipairs(redis.call('KEYS', '*')) do
          if redis.call('PTTL', key) >= 0 then redis.call('DEL', key) end
        end
    """
    wait_for(lambda: store.redis.eval(evict, 0) or len(fleet.notes("started")) == 2)
    fleet.open_gate()
    fleet.noted("done")


def test_a_job_may_fork_and_terminate_processes(fleet):
    worker = fleet.worker()
    jobs.use_a_pool.enqueue()
    assert fleet.noted("done")[0]["result"] == [1, 2]
    jobs.quick.enqueue()
    assert len({note["pid"] for note in fleet.noted("done", 2)}) == 1
    assert "Quiet" not in worker.log


def test_a_forked_process_dies_of_term_from_its_first_moment(fleet):
    fleet.worker()
    jobs.terminate_newborns.enqueue(3)
    done = fleet.noted("done")[0]
    assert (done["codes"], done["blocked"]) == ([-15], [])


@pytest.mark.parametrize("signal", ["TERM", "KILL"])
def test_what_a_job_started_ends_with_its_worker(fleet, store, signal):
    jobs.shell_out.enqueue()
    worker = fleet.worker("-t", "0")
    sleeper = psutil.Process(fleet.noted("started")[0]["child"])
    worker.signal(signal)
    with suppress(psutil.NoSuchProcess):
        wait_for(lambda: sleeper.status() == psutil.STATUS_ZOMBIE)
    wait_for(store.waiting)
    assert len(store.take_waiting()) == 1


def test_a_job_is_put_back_only_once_its_process_has_ended(fleet, store):
    at_exit = (
        "atexit.register(lambda: note('exit', claims=len(redis.from_url(URL).keys('*:claims:*'))))"
    )
    fleet.write(
        "shop.py",
        f"from support.jobs import *\nimport atexit, redis\nURL = {store.url!r}\n{at_exit}",
    )
    jobs.gated.enqueue()
    worker = fleet.fairkiq("worker", "shop", "-t", "0")
    fleet.noted("started")
    assert worker.stop() == 0
    assert (fleet.notes("exit")[0]["claims"], len(store.take_waiting())) == (1, 1)


def test_an_exit_in_a_jobs_own_task_fails_only_that_job(fleet, store):
    jobs.exit_in_a_task.enqueue()
    worker = fleet.worker()
    wait_for(lambda: store.size("retry"))
    assert store.take("retry")[0]["error_class"] == "SystemExit"
    assert "ended" not in worker.log


HOSTILE = "\x1b[2J\n2027-01-04T00:00:00.000Z ERROR   forged"


def test_text_logs_name_the_job_and_keep_its_text_inert(fleet, store):
    ref = jobs.fail.using(tenant=HOSTILE).enqueue(HOSTILE)
    worker = fleet.worker("-v").logs("Retrying in")
    worker.stop()
    assert f"job=fail jid={ref.jid} tenant=\\x1b[2J\\n" in worker.log
    assert "about to say" in worker.log
    assert "Started." in worker.log
    assert "\x1b" not in worker.log
    assert "\n2027-01-04T00:00:00.000Z" not in worker.log
    assert len(store.take("retry")) == 1


def test_json_logs_are_one_object_a_line(fleet, store):
    ref = jobs.fail.using(tenant="acme").enqueue(HOSTILE)
    worker = fleet.worker("--log-format", "json").logs("Retrying in")
    worker.stop()
    entries = [json.loads(line) for line in worker.log.splitlines()]
    said, failed = [entry for entry in entries if entry.get("jid") == ref.jid]
    assert (said["logger"], said["job"], said["tenant"]) == ("shop", "fail", "acme")
    assert (failed["level"], failed["error_message"]) == ("WARNING", HOSTILE)
    assert "in fail" in failed["stack"]
    assert len(store.take("retry")) == 1
