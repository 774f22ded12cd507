"""Whatever our parsers are given, they raise a clear error or send it to the dead set."""

import asyncio
import json
import socket
import threading
from contextlib import closing, contextmanager, suppress

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from support.waiting import until

import fairkiq
from fairkiq import App, ConfigError, FairkiqError, Limit
from fairkiq.job.payload import DecodedJob, Meta
from fairkiq.store.urls import SCHEMES

with_fixtures = settings(suppress_health_check=list(HealthCheck), phases=[Phase.generate])

scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8)
scalars |= st.sampled_from([2**63, -1, 1e308, "", "default", "work", "a|b", "2027-01-01T00:00:00Z"])
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=4,
)


def objects(names, **more):
    """With a few of these fields, so that one wrong value seldom hides another."""
    some = st.dictionaries(st.sampled_from(sorted(names)), values, max_size=2)
    return st.builds(lambda a, b: a | b, st.fixed_dictionaries({}, optional=more), some)


@st.composite
def damaged(draw, texts):
    data = draw(texts)
    at, length = draw(st.integers(0, len(data))), draw(st.integers(0, 3))
    return data[:at] + draw(st.binary(max_size=3)) + data[at + length :]


headers = st.from_regex(
    r"[a-f]{4} [a-f]{0,2} (done|start|) [0-9]{1,25} [a-f]? [0-9]+", fullmatch=True
)
sidekiq_fields = objects(
    {*DecodedJob.__struct_encode_fields__, "tenant_id", "cattr", "wrapped", "at", "created_at"},
    fairkiq=objects(Meta.__struct_encode_fields__, ties=headers),
)


@settings(with_fixtures, max_examples=12)
@given(
    st.lists(st.tuples(sidekiq_fields, st.booleans(), st.integers(0, 2)), min_size=40, max_size=40),
    st.data(),
)
def test_any_payload_runs_or_is_kept(make_app, store, cases, data):
    store.redis.flushall()
    app, ran = make_app(), []

    @app.job(name="work", queue="default", backoff=3600)
    def work(*args, **kwargs):
        ran.append(fairkiq.current_job().jid)

    work.enqueue()
    for number, (fields, is_damaged, place) in enumerate(cases):
        fields = {"class": "work", "args": [], "number": number, **fields}
        # Without those that ask for a job to be dropped.
        kept = {name: fields[name] for name in fields.keys() - {"retry", "dead"}}
        text = st.just(json.dumps(dict(sorted(kept.items()))).encode())
        payload = data.draw(damaged(text) if is_damaged else text) + b" " * number
        if place:
            store.redis.lpush(("queue:default", "fairkiq:lane:|default|0")[place - 1], payload)
        else:
            store.redis.zadd("schedule", {payload: 1})

    async def run():
        ours = ("schedule", "queue:default", "fairkiq:lane:*", "fairkiq:claims:*")
        async with app.worker():
            await until(lambda: not store.has(*ours))

    asyncio.run(run())
    listed = sum(len(list(app.admin.jobs(state))) for state in ("retrying", "dead"))
    others = sum(len(store.take_raw(key)) for key in store.keys("queue:*"))
    expired = sum("expires_at" in str(fields) for fields, _, _ in cases)
    assert 0 <= len(cases) + 1 - len(ran) - listed - others <= expired
    store.redis.flushall()


url_parts = st.sampled_from(
    [
        *":/@?&=#,[]%. \n\x00\ud800é",
        *("host", "6379", "99999", "-1", "0", "nan", "inf", "1e999", "::1", "x" * 70, "%zz"),
        *("?db=", "?namespace=", "?replicas=", "?socket_timeout=", "?failover_timeout="),
        *("?ssl_cert_reqs=", "?ssl_ca_certs=", "?protocol=", "?retry_on_error=", "?host="),
    ]
)


@settings(max_examples=600)
@given(
    st.sampled_from([scheme for scheme in SCHEMES if scheme != "embedded"]),
    st.sampled_from(["", ":hunter2@", "me:hunter2@", ":hunter2/@", ":?hunter2@", ":hunter2#@"]),
    st.lists(url_parts, max_size=6).map("".join),
)
def test_any_url_is_read_or_explained_without_its_password(scheme, login, rest):
    try:
        with closing(App(url=f"{scheme}://{login}{rest}", jobs=[])) as app:
            said = app.store.get().name  # which connects to nothing
    except ConfigError as error:
        said = str(error)
    assert "hunter2" not in said
    assert said.isprintable()


@settings(max_examples=500)
@given(st.text("0123456789/ smhdecoinutray.-٣\n", max_size=12) | values)
def test_any_rate_is_read_or_explained(rate):
    try:
        spelling = Limit(rate=rate).rate
    except ConfigError as error:
        assert "rate" in str(error)
    else:
        assert Limit(rate=spelling).rate == spelling


def bulk(value):
    data = json.dumps(value).encode()
    return b"$%d\r\n%b\r\n" % (len(data), data)


SOUND = {
    b"": b'+HI {"v":2}\r\n',
    b"HELLO": b"+OK\r\n",
    b"INFO": bulk({"now": "2027-01-01T00:00:00Z", "faktory": {"queues": {"default": 1}}}),
    b"PUSHB": bulk({}),
    b"QUEUE": bulk({"default": 1}),
    b"FETCH": b"$-1\r\n",
}
JOB = {"jid": "0" * 12, "jobtype": "work", "args": [], "queue": "default"}
faktory_jobs = objects(
    {*JOB, "retry", "at", "created_at", "enqueued_at", "reserve_for", "backtrace", "custom"},
    failure=objects({"retry_count", "remaining", "failed_at", "errtype", "message"}),
    custom=objects(
        {"tenant_id"},
        fairkiq=objects({"args", "retry", "jid", "verdict", "fairkiq", "custom", "queue"}).map(
            lambda extras: json.dumps({"on": JOB["jid"], **extras})
        ),
    ),
).map(lambda fields: bulk(JOB | fields))
replies = st.one_of(
    damaged(st.sampled_from(list(SOUND.values()))),
    objects({"now", "faktory", "default"}).map(bulk),
    objects({"v", "i", "s"}).map(lambda hi: b"+HI %b\r\n" % json.dumps({"v": 2} | hi).encode()),
    st.sampled_from([b":1\r\n", b"*0\r\n", b"-\xff\r\n", b"$-1\r\n", b"+\r\n", b"~1\r\n*0\r\n"]),
)


@contextmanager
def faktory_saying(odd):
    """A server that has `odd[verb]` as its first replies to a verb. Gives its URL."""

    def talk(client):
        with suppress(OSError), client, client.makefile("rb") as lines:
            verb = b""
            while True:
                client.sendall(odd[verb].pop() if odd.get(verb) else SOUND.get(verb, b"+OK\r\n"))
                if not (verb := lines.readline().partition(b" ")[0].strip()):
                    return

    def listen():
        with suppress(OSError):
            while True:
                threads.append(threading.Thread(target=talk, args=listener.accept()[:1]))
                threads[-1].start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threads = [threading.Thread(target=listen)]
        threads[0].start()
        try:
            yield f"tcp://127.0.0.1:{listener.getsockname()[1]}?socket_timeout=0.1"
        finally:
            listener.shutdown(socket.SHUT_RDWR)


@settings(max_examples=150)
@given(st.sampled_from([b"", b"HELLO", b"INFO", b"PUSHB", b"QUEUE"]), replies)
def test_a_producer_takes_any_reply_from_faktory_or_names_the_server(verb, reply):
    with faktory_saying({verb: [reply]}) as url, closing(App(url=url, jobs=[])) as app:
        try:
            app.job(name="work")(lambda: None).using(delay=1).enqueue()
            app.store.get().queue_loads(["default"])
        except FairkiqError as error:
            assert "Faktory at tcp://127.0.0.1" in str(error)


@pytest.mark.parametrize("verb", [b"FETCH", b"ACK"])
@settings(with_fixtures, max_examples=6)
@given(st.lists(faktory_jobs, min_size=40, max_size=40), st.lists(replies, max_size=2))
def test_a_worker_outlives_any_reply_from_faktory(monkeypatch, verb, jobs, others):
    monkeypatch.setattr("fairkiq.store.faktory.protocol.FETCH_WAITS", 0)
    odd = {b"FETCH": [bulk(JOB | {"jobtype": "last"}), *jobs], b"ACK": []}
    odd[verb] += others
    with faktory_saying(odd) as url, closing(App(url=url, jobs=[])) as app:
        ran = []
        app.job(name="work", queue="default")(lambda: None)
        app.job(name="last", queue="default")(lambda: ran.append(1))

        async def run():
            async with app.worker(concurrency=1):
                await until(lambda: ran)

        asyncio.run(run())
