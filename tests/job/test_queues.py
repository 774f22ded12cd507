"""Queues by convention, and which of them a worker serves."""

from collections import Counter

import pytest
from support.waiting import drain, until

from fairkiq import ConfigError


@pytest.mark.parametrize(
    ("app_name", "job_name", "queue"),
    [
        (None, "HardWorker", "hard"),
        ("shop", "HardWorker", "shop-hard"),
        ("MyApp", "HardJob", "my_app-hard_job"),
        (None, "Billing::SendInvoiceWorker", "billing_send_invoice"),
        (None, "SendHTTPRequest", "send_http_request"),
        (None, "send_email", "send_email"),
        (None, "Worker", "worker"),
        ("my shop", "größe", "my_shop-größe"),
    ],
)
def test_a_job_names_its_queue(make_app, app_name, job_name, queue):
    assert make_app(app_name).job(name=job_name)(lambda: None).queue == queue


def test_an_explicit_queue_wins_over_the_defaults_and_the_convention(make_app):
    app = make_app("shop", defaults={"queue": "shared"})
    assert app.job(name="a")(lambda: None).queue == "shared"
    assert app.job(name="b", queue="own")(lambda: None).queue == "own"


def test_jobs_that_share_a_queue_must_agree_on_its_weight(app):
    app.job(name="a", queue="shared", queue_weight=2)(lambda: None)
    app.job(name="b", queue="shared")(lambda: None)
    with pytest.raises(ConfigError, match="a and c share the queue 'shared'.* 2.0 and 3.0"):
        app.job(name="c", queue="shared", queue_weight=3)(lambda: None)


@pytest.fixture
def ran(app):
    """Jobs on the queues a, b and c, 200 of each, and the order in which they run."""
    order = []
    for name, weight in (("a", 3), ("b", 1), ("c", 1)):
        job = app.job(name=name, queue_weight=weight)(lambda name: order.append(name))
        app.enqueue_many(job.bind(name) for _ in range(200))
    return order


@pytest.mark.usefixtures("steady_clock")
@pytest.mark.parametrize(
    ("queues", "shares"),
    [([], {"a": 120, "b": 40, "c": 40}), (["a,1", "b,2", "c"], {"a": 50, "b": 100, "c": 50})],
)
async def test_weights_set_each_queues_share(app, store, ran, queues, shares):
    await drain(app, store, concurrency=1, queues=queues)
    assert Counter(ran[:200]) == pytest.approx(shares, abs=4)


@pytest.mark.parametrize("narrowing", [{"queues": ["a", "c"]}, {"skip_queues": ["b"]}])
async def test_a_worker_can_be_narrowed(app, store, ran, narrowing):
    async with app.worker(**narrowing):
        await until(lambda: len(ran) == 400)
    assert {job["queue"] for job in store.take_waiting()} == {"b"}
    assert set(ran) == {"a", "c"}


async def test_strict_order_comes_before_priority(app, store, ran):
    app.job(name="urgent", queue="a", priority=9)(lambda: ran.append("urgent")).enqueue()
    await drain(app, store, concurrency=1, queues=["c", "a", "b"], strict=True)
    assert ran == ["c"] * 200 + ["urgent"] + ["a"] * 200 + ["b"] * 200


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strict": True}, "name each with -q"),
        ({"strict": True, "queues": ["a,2"]}, "no room for weights"),
        ({"queues": ["a,b"]}, "one queue at a time, not 'a,b'"),
        ({"queues": ["a,0"]}, "weight of 'a'"),
        ({"queues": ["a", "a,2"]}, "each queue once"),
        ({"queues": "a"}, "must be a list"),
        ({"skip_queues": ["a"]}, "Every queue is skipped"),
        ({"concurrency": 0}, "concurrency must be"),
        ({"concurency": 5}, "Did you mean 'concurrency'"),
    ],
)
def test_wrong_worker_settings_are_named(app, options, message):
    app.job(name="a")(lambda: None)
    with pytest.raises(ConfigError, match=message):
        app.worker(**options)


def test_a_worker_needs_jobs(app):
    with pytest.raises(ConfigError, match="has no jobs"):
        app.worker()


async def test_work_that_nobody_serves_is_reported(app, store, caplog):
    job = app.job(name="served")(lambda: None)
    job.using(queue="typo").enqueue()
    app.remote("Elsewhere", queue="ruby").enqueue()
    async with app.worker(lease=1):
        await until(lambda: "no worker serves: ruby, typo" in caplog.text)
    assert len(store.take_waiting() + store.take("queue:ruby")) == 2


JOB = "from shop.jobs import app\n@app.job\ndef {}(): pass\n"


@pytest.mark.parametrize(
    ("jobs", "served"),
    [("", "shop-deep, shop-mail"), ("jobs=['shop.extra']", "shop-extra")],
)
def test_a_worker_finds_jobs_in_packages(fleet, jobs, served):
    fleet.write("shop/__init__.py", "")
    fleet.write("shop/jobs.py", f"from fairkiq import App\napp = App('shop', {jobs})")
    fleet.write("shop/workers/__init__.py", "")
    fleet.write("shop/workers/mail.py", JOB.format("mail"))
    fleet.write("shop/workers/billing/no_init/deep.py", JOB.format("deep"))
    fleet.write("shop/workers/__main__.py", "raise SystemExit")
    fleet.write("shop/extra.py", JOB.format("extra"))
    fleet.fairkiq("worker", "shop.jobs:app").logs(f"Serving {served} with")


def test_a_missing_jobs_package_is_named(make_app):
    with pytest.raises(ConfigError, match="jobs= names 'nowhere.jobs'"):
        make_app(jobs=["nowhere.jobs"]).worker()
