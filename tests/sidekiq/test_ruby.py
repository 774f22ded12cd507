"""Beside a real Ruby Sidekiq, and against the payloads that versions 6, 7 and 8 write."""

import json
import time
from contextvars import ContextVar

import pytest
from support import jobs
from support.fleet import TESTS
from support.waiting import drain, until, wait_for

import fairkiq

RUBY_JOBS = str(TESTS / "support" / "ruby_jobs.rb")
SAMPLES = [
    json.loads(line) for line in (TESTS / "data/sidekiq-payloads.jsonl").read_text().splitlines()
]
AWKWARD = [42, "Zoë ☃", 1.0, None, True, {"a": [], "b": {}}, 2**64]


@pytest.fixture
def ruby(sidekiq, fleet, store):
    def evaluate(code):
        script = f"File.write('answer', JSON.generate([begin\n{code}\nend]))"
        process = fleet.spawn("ruby", "-Ku", "-r", RUBY_JOBS, "-e", script, REDIS_URL=store.url)
        assert process.wait() == 0, process.log
        return json.loads((fleet.folder / "answer").read_text())[0]

    return evaluate


@pytest.fixture
def start_sidekiq(sidekiq, fleet, store):
    return lambda: fleet.spawn("sidekiq", "-r", RUBY_JOBS, "-q", "ruby", REDIS_URL=store.url)


def test_a_job_goes_from_ruby_to_python_and_back(ruby, start_sidekiq, fleet):
    fleet.worker()
    start_sidekiq()
    arguments = f"JSON.parse({json.dumps(json.dumps(AWKWARD))})"
    ruby(
        f"Sidekiq::Client.push('class' => 'PythonEcho', 'queue' => 'python', 'args' => {arguments})"
    )
    assert json.dumps(fleet.noted("ruby")[0]["args"]) == json.dumps(AWKWARD)


def test_ruby_runs_what_python_pushes(start_sidekiq, fleet):
    echo = jobs.app.remote("RubyEcho", queue="ruby")
    deep = json.loads("[" * 97 + "]" * 97)
    refs = [echo.enqueue(1, size=deep), echo.using(delay=0.01).enqueue(2)]
    fleet.worker()  # which promotes the delayed one
    start_sidekiq()
    assert {note["jid"]: note["args"] for note in fleet.noted("ruby", 2)} == {
        refs[0].jid: [1, {"size": deep}],
        refs[1].jid: [2],
    }


def test_sidekiqs_api_reads_our_queues_and_schedule(ruby, store):
    echo = jobs.app.remote("RubyEcho", queue="ruby")
    echo.enqueue()
    ref = jobs.quick.using(delay=600).enqueue(7)
    name, latency, jid, due = ruby("""
        queue, job = Sidekiq::Queue.all.first, Sidekiq::ScheduledSet.new.first
        [queue.name, queue.latency, job.jid, job.at - Time.now]
    """)
    assert (name, jid) == ("ruby", ref.jid)
    assert 0 < latency < 60 and 540 < due < 600
    assert len(store.take("queue:ruby") + store.take("schedule")) == 2


def test_sidekiqs_api_sees_no_tenants_job_and_leaves_no_body_behind(ruby, fleet, store):
    for tenant in ("acme", None):
        jobs.fail.using(retry=0, tenant=tenant).enqueue("x" * 100_000)
    fleet.worker()
    wait_for(lambda: store.size("dead") == 2)
    sizes = ruby("Sidekiq::DeadSet.new.map { |job| job.delete; job.args[0].size }")
    assert (sizes, jobs.app.admin.jobs("dead", tenant="acme").delete()) == ([100_000], 1)


def test_sidekiqs_api_reads_and_retries_our_failures(ruby, fleet, store):
    jobs.fail.using(retry=5).enqueue("café")
    jobs.fail.using(retry=0, priority=9).enqueue("fatal")
    jobs.quick.enqueue()
    fleet.worker(lease=5)
    wait_for(lambda: store.redis.get("stat:processed") == b"3")

    assert ruby("""
        stats = Sidekiq::Stats.new
        retry_, dead = Sidekiq::RetrySet.new.first, Sidekiq::DeadSet.new.first
        [stats.processed, stats.failed, Sidekiq::Stats::History.new(2).failed.values.sum,
         retry_.klass, retry_["error_message"], retry_.error_backtrace.first[/`.*/], dead.args]
    """) == [3, 2, 2, "fail", "café", "`fail'", ["fatal"]]

    ruby("Sidekiq::DeadSet.new.first.retry; 1")
    assert [note["priority"] for note in fleet.noted("death", 2)] == [9, 9]
    wait_for(lambda: store.size("dead"))
    assert len(store.take("retry") + store.take("dead")) == 2


def test_sidekiqs_api_sees_and_signals_our_processes(ruby, fleet, store):
    ref = jobs.gated.enqueue(2**64)
    worker = fleet.worker("-c", "3", "-g", "billing", lease=5)
    pid = fleet.noted("started")[0]["pid"]
    wait_for(lambda: store.redis.keys("*:workers"))

    process, (queue, payload, run_at) = ruby("""
        process, work = Sidekiq::ProcessSet.new.first, Sidekiq::Workers.new.first.last
        process.quiet!
        [%w[pid tag concurrency busy queues rss beat].map { |name| process[name] },
         work.is_a?(Hash) ? work.values_at("queue", "payload", "run_at") # before Sidekiq 7.2
                          : [work.queue, work.job.item, work.run_at.to_i]]
    """)
    assert process[:5] == [pid, "billing", 3, 1, ["work", "hang", "python"]]
    assert process[5] > 10_000
    assert [process[6], run_at] == pytest.approx([time.time()] * 2, abs=60)
    assert (queue, payload["jid"], payload["args"]) == ("work", ref.jid, [2**64])

    fleet.noted("quiet")
    fleet.open_gate()
    ruby("Sidekiq::ProcessSet.new.first.stop!; 1")
    assert worker.wait() == 0
    assert ruby("Sidekiq::ProcessSet.new.size") == 0


ACTIVE_JOB_CALLS = {
    "0ce3e7964eff2960b796994f": (
        [
            "gid://shop/User/5",
            "pdf",
            {"plain": 1, "sym": 2},
            "2026-03-01",
            "2026-03-01T09:30:00.000000000Z",
            300,
        ],
        {"notify": True},
    ),
    "5c1e9a7b3d2f4860a1b7c9e2": (
        ["UserMailer", "welcome", "deliver_now"],
        {"args": ["gid://shop/User/5"]},
    ),
    "e04b7d19c6a2358f7e1d0b4a": ([5], {"format": "pdf"}),
}
REWRITTEN = {
    "enqueued_at",
    "retried_at",
    "retry_count",
    "error_class",
    "error_message",
    "error_backtrace",
}


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample["version"])
async def test_every_sample_runs_and_fails_without_losing_a_field(app, store, sample):
    payload = sample["payload"]
    request_id = ContextVar("request_id", default=None)
    app.propagate(request_id)
    runs = []

    @app.job(name=payload.get("wrapped", payload["class"]), queue=payload["queue"])
    def record(*args, **kwargs):
        runs.append(((list(args), kwargs), fairkiq.current_job(), request_id.get()))
        raise ValueError("again")

    if sample["key"] in ("schedule", "retry"):
        store.redis.zadd(sample["key"], {json.dumps(payload): 1})
    else:  # a dead job comes back by way of its queue
        store.redis.lpush(f"queue:{payload['queue']}", json.dumps(payload))
    await drain(app, store)

    [(call, job, request)] = runs
    assert call == ACTIVE_JOB_CALLS.get(payload["jid"], (payload["args"], {}))
    assert (job.jid, job.attempt) == (payload["jid"], payload.get("retry_count", -1) + 2)
    assert 1.79e9 < job.enqueued_at < time.time() + 1e8
    assert job.tenant == ("7" if "tenant_id" in json.dumps(payload) else None)
    assert request == ("req-1f3a" if "req-1f3a" in json.dumps(payload) else None)
    assert job.custom.get("trace_id") == payload.get("cattr_1", {}).get("trace_id")

    kept = store.take("retry") + store.take("dead")
    if payload["retry"] is False or (payload.get("dead") is False and not kept):
        assert kept == []
    else:
        unchanged = {name: value for name, value in payload.items() if name not in REWRITTEN}
        assert {name: kept[0][name] for name in unchanged} == unchanged
        assert (kept[0]["retry_count"], kept[0]["error_message"]) == (job.attempt - 1, "again")


async def test_rubys_due_jobs_are_promoted_without_their_class(app, store):
    app.job(name="ours")(lambda: None)
    theirs = b'{"class":"Theirs","queue":"ruby","args":[1.0,1e2,"\\u00e9"],"jid":"1","odd":{}}'
    store.redis.zadd("retry", {theirs: 1})
    async with app.worker():
        await until(lambda: store.redis.exists("queue:ruby"))
    [promoted] = store.take_raw("queue:ruby")
    assert promoted.startswith(theirs[:-1] + b',"enqueued_at":')
    assert store.redis.smembers("queues") == {b"ruby"}


def test_a_remote_job_leaves_its_retries_to_its_class_unless_told(app, store):
    charge = app.remote("Charge")
    for job in (charge, charge.using(retry=True), app.remote("Charge", retry=3)):
        job.enqueue(7)
    app.client_middleware.add(lambda job: (yield))
    charge.enqueue(7)
    sent = [job.get("retry", "absent") for job in store.take("queue:default")]
    assert sent == ["absent", True, 3, "absent"]
