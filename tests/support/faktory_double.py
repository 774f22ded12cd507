"""A stand-in for the Faktory server, traps included. test_faktory_double.py holds it to
transcripts of the real one."""

import fnmatch
import hashlib
import json
import math
import random
import re
import socket
import threading
import time
from collections import deque
from contextlib import suppress
from datetime import UTC, datetime

TYPES = {
    "jid": str,
    "jobtype": str,
    "queue": str,
    "args": list,
    "retry": int,
    "reserve_for": int,
    "backtrace": int,
    "at": str,
    "created_at": str,
    "custom": dict,
    "failure": dict,
}
FAILURE = ("failed_at", "next_at", "message", "errtype", "backtrace", "retry_count", "remaining")
STATES = ["", "quiet", "terminate"]


class Refused(Exception):
    pass


def through_go(value):
    """Numbers pass through a float, keys are sorted, and a lone surrogate is replaced."""
    match value:
        case bool() | None:
            return value
        case int() | float():
            if not abs(value) < 1.8e308:
                raise Refused("invalid JSON: cannot unmarshal number")
            number = float(value)
            if not number.is_integer() or abs(number) >= 1e21:
                return number
            digits, _, exponent = repr(number).partition("e")
            whole, _, fraction = digits.partition(".")
            return int(whole + fraction.ljust(int(exponent), "0")) if exponent else int(whole)
        case str():
            return re.sub("[\ud800-\udfff]", "\ufffd", value)
        case list():
            return [through_go(item) for item in value]
    return {key: through_go(value[key]) for key in sorted(value)}


def parse(text):
    try:
        return json.loads(text)
    except ValueError:
        raise Refused("invalid JSON: ") from None


def read_job(fields):
    job = {k.lower(): v for k, v in fields.items() if k.lower() in TYPES and v is not None}
    for name, value in job.items():
        if type(value) is not TYPES[name]:
            raise Refused(f"invalid JSON: cannot unmarshal into Job.{name}")
        if name in ("args", "custom"):
            job[name] = through_go(value)
    if "failure" in job:
        given = {name: job["failure"][name] for name in FAILURE if name in job["failure"]}
        job["failure"] = {"failed_at": "", "retry_count": 0, "remaining": 0, **given}
    return {name: value for name, value in job.items() if value or name in ("args", "retry")}


class FaktoryDouble:
    """Its waits follow its own clock, which a test can stop and advance."""

    def __init__(self, password=None, tls=None):
        self.password, self.tls = password, tls
        self.fetch_waits, self.greeting_waits, self.sweeps_every = 0.1, 4, 0.01
        self.challenge = lambda: (random.randrange(4000, 8096), f"{random.getrandbits(63):x}")
        self.jitter = lambda: random.randrange(25)
        self.max_connections = 2000
        self._time, self._ahead = time.time, 0.0
        self.heard = []
        self._fetches, self._ungreeted = [], {}
        self.queues, self.paused, self.workers, self.working = {}, set(), {}, {}
        self.sets = {"scheduled": [], "retries": [], "dead": []}
        self.default_retry = 25
        self.port = 0
        self._changed = threading.Condition()
        self.start()

    def start(self):
        self._listener = socket.create_server(("127.0.0.1", self.port), backlog=128)
        self._listener.settimeout(0.02)
        self.port = self._listener.getsockname()[1]
        self._running, self._links, self._threads = True, set(), []
        self._acceptor = threading.Thread(target=self._accept)
        self._acceptor.start()

    def stop(self):
        """Jobs and reservations survive it."""
        with self._changed:
            self._running = False
            self._changed.notify_all()
        self._acceptor.join()
        self._listener.close()
        self._hang_up(list(self._links))
        for thread in self._threads:
            thread.join()

    def advance(self, seconds):
        with self._changed:
            self._ahead += seconds
            self._sweep()

    def stop_clock(self, moment):
        self._time = datetime.fromisoformat(moment).timestamp

    @property
    def blocked(self):
        return len(self._fetches)

    def is_at_rest(self):
        """Whether each FETCH that can be answered has been."""
        with self._changed:
            return not any(is_over() for is_over in self._fetches)

    def signal(self, state, wid=None):
        """As the web UI does."""
        for name, worker in list(self.workers.items()):
            if wid in (None, name):
                worker["state"] = max(worker["state"], state, key=STATES.index)

    def _now(self):
        return self._time() + self._ahead

    def _stamp(self, after=0):
        moment = datetime.fromtimestamp(self._now() + after, UTC)
        return moment.strftime("%Y-%m-%dT%H:%M:%S.%f123Z")

    def _accept(self):
        while self._running:
            with self._changed:
                self._sweep()
            with suppress(TimeoutError):
                link, _ = self._listener.accept()
                link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                if self.tls:
                    link = self.tls.wrap_socket(link, True, do_handshake_on_connect=False)
                self._links.add(link)
                self._threads.append(threading.Thread(target=self._serve, args=[link]))
                self._threads[-1].start()

    def _hang_up(self, links):
        for link in links:
            with suppress(OSError):
                socket.socket.shutdown(link, socket.SHUT_RDWR)

    def _serve(self, link):
        wid = None
        with link, link.makefile("rb") as lines, suppress(OSError, ValueError):
            wid = self._greet(link, lines)
            if len(self._links) > self.max_connections:
                link.sendall(b"-ERR too many connections: %d\r\n" % len(self._links))
            elif wid is not None:
                for line in lines:
                    verb, space, argument = line.decode().rstrip("\r\n").partition(" ")
                    if verb == "END" or not self._running or not line.endswith(b"\n"):
                        break
                    link.sendall(self._answer(verb, argument if space else None, wid, link))
        with self._changed:
            self._links.discard(link)
            if link in (links := self.workers.get(wid, {}).get("links", [])):
                links.remove(link)
                if not links:
                    del self.workers[wid]

    def _greet(self, link, lines):
        """Returns the wid, "" for a producer, or None to hang up."""
        rounds, salt = self.challenge()
        greeting = {"v": 2, "i": rounds, "s": salt} if self.password else {"v": 2}
        with self._changed:
            self._ungreeted[link] = self._now() + self.greeting_waits
        if self.tls:
            link.do_handshake()
        link.sendall(f"+HI {json.dumps(greeting, separators=(',', ':'))}\r\n".encode())
        line = lines.readline()
        with self._changed:
            del self._ungreeted[link]
        if (
            not line.startswith(b"HELLO {")
            or type((hello := json.loads(line[6:])).get("pid", 0)) is not int
        ):
            return None
        if self.password:
            digest = (self.password + salt).encode()
            for _ in range(rounds if hello.get("v", 1) >= 2 else 1):
                digest = hashlib.sha256(digest).digest()
            if hello.get("pwdhash") != digest.hex():
                link.sendall(b"-ERR Invalid password\r\n")
                return None
        if wid := hello.get("wid", ""):
            with self._changed:
                new = {**hello, "state": "", "beat": self._now(), "links": [], "first": link}
                self.workers.setdefault(wid, new)["links"].append(link)
        link.sendall(b"+OK\r\n")
        return wid

    def _answer(self, verb, argument, wid, link):
        with self._changed:
            self.heard.append(verb)
            try:
                if not (verb.isupper() and hasattr(self, f"do_{verb}")):
                    raise Refused(f"unknown command {verb}")
                if verb == "FETCH":
                    reply = self.do_FETCH((argument or "").split(), self.workers.get(wid), link)
                elif argument is None and verb not in ("INFO", "FLUSH"):
                    raise Refused("internal error")
                else:
                    reply = getattr(self, f"do_{verb}")(argument)
            except Refused as refusal:
                return f"-ERR {refusal}\r\n".encode()
            if reply is None:
                return b"$-1\r\n" if verb == "FETCH" else b"+OK\r\n"
            data = json.dumps(reply, separators=(",", ":")).encode()
        return b"$%d\r\n%b\r\n" % (len(data), data)

    def do_PUSH(self, argument):
        job = read_job(parse(argument))
        self.default_retry = job.get("retry", self.default_retry)
        self._push(job)

    def do_PUSHB(self, argument):
        errors = {}
        for job in [read_job(fields) for fields in parse(argument)]:
            try:
                self._push(job)
            except Refused as refusal:
                errors[job.get("jid", "")] = str(refusal)
        return errors

    def _push(self, job):
        if len(job.get("jid", "").encode()) < 8:
            raise Refused("jobs must have a reasonable jid parameter")
        if "jobtype" not in job:
            raise Refused("jobs must have a jobtype parameter")
        if "args" not in job:
            raise Refused("jobs must have an args parameter")
        if job.get("reserve_for", 0) > 86_400:
            raise Refused("jobs cannot be reserved for more than one day")
        job = {"retry": self.default_retry, "queue": "default", "created_at": self._stamp(), **job}
        if "at" in job and not re.fullmatch(r".{10}T[\d:.]+(Z|[+-]\d\d:\d\d)", job["at"]):
            raise Refused(f"invalid timestamp for 'at': {job['at']}")
        if "at" in job and (due := datetime.fromisoformat(job["at"]).timestamp()) > self._now():
            self.sets["scheduled"].append((due, job))
        else:
            self._enqueue(job | {"enqueued_at": self._stamp()})

    def _enqueue(self, job):
        if not re.fullmatch(r"[a-zA-Z0-9._-]+", job["queue"]):
            raise Refused(f'cannot get "{job["queue"]}" queue: queue names must match')
        self.queues.setdefault(job["queue"], deque()).append(job)
        self._changed.notify_all()

    def do_FETCH(self, queues, worker, link):
        if not queues:
            raise Refused("must call fetch with at least one queue")
        if worker and worker["state"] and worker["first"] is link:
            queues = []

        def filled():
            return next((q for q in queues if self.queues.get(q) and q not in self.paused), None)

        def is_over():
            return filled() or not self._running or self._now() >= deadline

        deadline = self._now() + self.fetch_waits
        self._fetches.append(is_over)
        self._changed.wait_for(is_over)
        self._fetches.remove(is_over)
        if not (self._running and (queue := filled())):
            return None
        job = self.queues[queue].popleft()
        self.working[job["jid"]] = self._now() + max(60, job.get("reserve_for", 1800)), job
        return job

    def do_ACK(self, argument):
        fields = parse(argument)
        if "jid" not in fields or not all(isinstance(value, str) for value in fields.values()):
            raise Refused(f"invalid ACK {argument}")
        self.working.pop(fields["jid"], None)

    def do_FAIL(self, argument):
        fields = parse(argument)
        if not isinstance(fields.get("backtrace") or [], list):
            raise Refused(f"invalid FAIL {argument}")
        if "jid" not in fields:
            raise Refused("missing JID")
        if fields["jid"] not in self.working:
            raise Refused(f"Job not found {fields['jid']}")
        self._fail(**fields)

    def _fail(self, jid, errtype="", message="", backtrace=None):
        _, job = self.working.pop(jid)
        failure = {"failed_at": self._stamp(), "retry_count": 0, "remaining": job["retry"]}
        if before := job.get("failure"):
            failure = before | {"retry_count": before["retry_count"] + 1}
            failure["remaining"] -= failure["remaining"] > 0
            failure.pop("backtrace", None)
        failure |= {"errtype": errtype[:100] or "unknown", "message": message[:1000] or "unknown"}
        job["failure"] = failure | ({"backtrace": backtrace[:50]} if backtrace else {})
        if (count := failure["retry_count"]) < job["retry"]:
            delay = count**4 + 15 + self.jitter() * (count + 1)
            job["failure"]["next_at"] = self._stamp(delay)
            self.sets["retries"].append((self._now() + delay, job))
        elif job["retry"]:
            self.sets["dead"].append((math.inf, job))

    def do_BEAT(self, argument):
        beat = parse(argument)
        if type(beat.get("rss_kb", 0)) is not int:
            raise Refused(f"invalid BEAT {argument}")
        if not (worker := self.workers.get(beat["wid"])):
            raise Refused(f"unknown worker {beat['wid']}")
        worker["beat"] = self._now()
        if beat.get("current_state") in STATES:
            self.signal(beat["current_state"], beat["wid"])
        return {"state": worker["state"]} if worker["state"] else None

    def do_INFO(self, argument):
        sets = {name: len(entries) for name, entries in self.sets.items()}
        queues = {name: len(jobs) for name, jobs in self.queues.items()}
        sizes = {"queues": queues, "sets": sets | {"working": len(self.working)}}
        return {"now": self._stamp(), "faktory": sizes}

    def do_QUEUE(self, argument):
        action, *names = argument.split()
        if action not in ("PAUSE", "RESUME", "REMOVE", "LATENCY"):
            raise Refused(f"no such QUEUE subcommand: {action}")
        if not names:
            raise Refused("internal error")
        if action == "LATENCY":
            if names == ["*"]:
                raise Refused("QUEUE LATENCY does not support wildcards")
            return {name: self._latency(self.queues.get(name)) for name in names}
        for name in [name for name in self.queues if names == ["*"] or name in names]:
            (self.paused.add if action == "PAUSE" else self.paused.discard)(name)
            if action == "REMOVE":
                del self.queues[name]
        self._changed.notify_all()
        return None

    def _latency(self, jobs):
        if jobs and "enqueued_at" not in jobs[0]:
            raise Refused('QUEUE: parsing time ""')
        return (
            self._now() - datetime.fromisoformat(jobs[0]["enqueued_at"]).timestamp() if jobs else 0
        )

    def do_MUTATE(self, argument):
        if " " in argument:
            raise Refused("invalid format")
        request = parse(argument)
        if request["cmd"] not in ("kill", "discard", "requeue", "clear"):
            raise Refused("unknown mutate operation")
        if (entries := self.sets.get(request["target"])) is None:
            raise Refused("invalid target for mutation command")
        wanted = request.get("filter", {})

        def matches(job):
            if wanted.get("jids"):
                return job["jid"] in wanted["jids"]
            pattern, kind = wanted.get("regexp", "*"), wanted.get("jobtype", job["jobtype"])
            return job["jobtype"] == kind and fnmatch.fnmatchcase(json.dumps(job), pattern)

        for entry in [entry for entry in entries if matches(entry[1])]:
            entries.remove(entry)
            if request["cmd"] == "kill":
                self.sets["dead"].append((math.inf, entry[1]))
            elif request["cmd"] == "requeue":
                self._enqueue(entry[1])

    def do_FLUSH(self, argument):
        for jobs in (*self.queues.values(), *self.sets.values(), self.working):
            jobs.clear()

    def do_BATCH(self, argument):
        raise Refused("batch subsystem is only available in Faktory Enterprise")

    def do_TRACK(self, argument):
        raise Refused("tracking subsystem is only available in Faktory Enterprise")

    def _sweep(self):
        now = self._now() // self.sweeps_every * self.sweeps_every
        for entries in self.sets.values():
            for entry in [entry for entry in entries if entry[0] <= now]:
                entries.remove(entry)
                with suppress(Refused):
                    self._enqueue(entry[1] | {"enqueued_at": self._stamp()})
        for jid in [jid for jid, (expiry, _) in self.working.items() if expiry <= now]:
            self._fail(jid, "ReservationExpired", "Faktory job reservation expired")
        for wid in [wid for wid, worker in self.workers.items() if worker["beat"] + 60 < now]:
            self._hang_up(self.workers.pop(wid)["links"])
        self._hang_up(link for link, due in self._ungreeted.items() if due <= self._now())
        self._changed.notify_all()
