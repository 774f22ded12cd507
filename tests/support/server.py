"""A private Redis on loopback, and ways to look inside it."""

import json
import re
import socket
import subprocess
from contextlib import suppress
from dataclasses import fields

import redis

from fairkiq.store.redis.embedded import server_program
from fairkiq.store.redis.keys import Keys
from fairkiq.store.redis.scripts import Script
from support.waiting import wait_for

LASTING = (
    b"fairkiq:format",
    b"fairkiq:parameters",
    b"fairkiq:plans",
    b"fairkiq:policy",
    b"fairkiq:rules",
    b"fairkiq:tenant_keys",
    b"queues",
    b"stat:",
)
SETS = ("schedule", "retry", "dead")
INDEX = (
    "ready",
    "bulky",
    "woken",
    "lanes",
    "priorities:*",
    "ranking:*",
    "estimates:*",
    "debts:*",
    "bell:*",
)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Server:
    def __init__(self, folder, *options, password=None, prefix="", config=None):
        self.prefix = prefix
        self.port = free_port()
        self.url = f"redis://{f':{password}@' if password else ''}127.0.0.1:{self.port}/0"
        self.redis = redis.Redis.from_url(self.url, protocol=2)
        self._folder = folder
        self._command = [server_program(), *([config, "--sentinel"] if config else ["--save", ""])]
        self._command += ["--bind", "127.0.0.1", "--port", str(self.port)]
        self._command += [
            *options,
            *(["--requirepass", password] if password else []),
        ]
        self.start()

    def start(self):
        self.process = subprocess.Popen(self._command, cwd=self._folder, stdout=subprocess.DEVNULL)
        wait_for(self._answers)

    def stop(self):
        self.redis.close()
        self.process.kill()
        self.process.wait()

    def _answers(self):
        with suppress(redis.ConnectionError):
            return self.redis.ping()

    def now(self):
        seconds, microseconds = self.redis.time()
        return seconds + microseconds / 1e6

    def push(self, name, *args, queue="default", **fields):
        """As Ruby would."""
        payload = {"class": name, "args": args, "queue": queue, "jid": "0" * 24, "retry": True}
        self.redis.sadd(f"{self.prefix}queues", queue)
        self.redis.lpush(f"{self.prefix}queue:{queue}", json.dumps(payload | fields))

    def size(self, key):
        """Of one of Sidekiq's sets, with the tenants' own."""
        return sum(self.redis.zcard(self.prefix + one) for one in (key, f"fairkiq:set:{key}"))

    def in_set(self, name):
        """(payload, score) pairs, from Sidekiq's set and the tenants' own."""
        jobs = self.redis.zrange(self.prefix + name, 0, -1, withscores=True)
        for key in self.keys(f"fairkiq:set:{name}:*"):
            payloads = key.replace(f":set:{name}:".encode(), b":payloads:")
            ids = self.redis.zrange(key, 0, -1, withscores=True)
            jobs += [(self.redis.hget(payloads, id), score) for id, score in ids]
        return sorted(jobs, key=lambda job: job[1])

    def keys(self, pattern):
        return self.redis.keys(self.prefix + pattern)

    def claimed(self):
        return sum(self.redis.hlen(key) for key in self.keys("fairkiq:claims:*"))

    def waiting(self):
        return sum(self.redis.llen(key) for key in self.keys("fairkiq:lane:*"))

    def held(self):
        return sum(self.redis.zcard(key) for key in self.keys("fairkiq:held:*"))

    def pending(self, *also):
        """Whether any job waits or runs."""
        tenants = (f"fairkiq:set:{name}" for name in also if name in SETS)
        return self.has("fairkiq:lane:*", "fairkiq:claims:*", "queue:*", *also, *tenants)

    def has(self, *patterns):
        """Whether any key matches, at one instant."""
        script = """
            for _, pattern in ipairs(ARGV) do
              if redis.call('KEYS', pattern)[1] then return 1 end
            end
        """
        return bool(self.redis.eval(script, 0, *(self.prefix + one for one in patterns)))

    def make_due(self, key):
        script = """
            for _, key in ipairs({ARGV[1] .. ARGV[2], ARGV[1] .. 'fairkiq:set:' .. ARGV[2]}) do
              for number, member in ipairs(redis.call('ZRANGE', key, 0, -1)) do
                redis.call('ZADD', key, number - 1, member)
                local tenant = key ~= ARGV[1] .. ARGV[2] and string.match(member, ' ([^ |]+)|')
                if tenant then
                  redis.call('ZADD', key .. ':' .. tenant, number - 1, member)
                end
                if tenant and ARGV[2] ~= 'dead' then
                  redis.call('ZADD', ARGV[1] .. 'fairkiq:due', 0, ARGV[2] .. ':' .. tenant)
                end
              end
            end
        """
        self.redis.eval(script, 0, self.prefix, key)

    # A test takes what it expects to find. Whatever nobody takes is a leak.

    def take_raw(self, key):
        if key in SETS:
            return self._take_set(key)
        key = self.prefix + key if isinstance(key, str) else key
        # In one step, or a job that arrives in between would be deleted unseen.
        script = """
            local is_set = redis.call('TYPE', KEYS[1]).ok == 'zset'
            local items = redis.call(is_set and 'ZRANGE' or 'LRANGE', KEYS[1], 0, -1)
            redis.call('DEL', KEYS[1])
            return {is_set and 1 or -1, items}
        """
        order, items = self.redis.eval(script, 1, key)
        return items[::order]

    def _take_set(self, name):
        script = """
            local jobs = {}
            for _, key in ipairs({SIDEKIQ_SET[ARGV[1]], KEY.set .. ARGV[1]}) do
              local members = redis.call('ZRANGE', key, 0, -1)
              for _, member in ipairs(members) do
                jobs[#jobs + 1] = {payload_of(member), is_in_set(ARGV[1], member)}
              end
              remove_from_set(ARGV[1], members)
            end
            return jobs
        """
        names = {field.name: self.prefix + field.default for field in fields(Keys)}
        source = Script("sets", Keys(**names)).source + re.sub(
            r"KEY\.set", json.dumps(names["set"]), script
        )
        jobs = sorted(self.redis.eval(source, 0, name), key=lambda job: float(job[1]))
        return [payload for payload, _ in jobs]

    def take(self, key):
        return [json.loads(item) for item in self.take_raw(key)]

    def take_waiting(self):
        jobs = [job for key in sorted(self.keys("fairkiq:lane:*")) for job in self.take(key)]
        for pattern in INDEX:
            for key in self.keys(f"fairkiq:{pattern}"):
                self.redis.delete(key)
        return jobs

    def locks(self):
        return len(self.keys("fairkiq:lock:*"))

    def forget(self, *patterns):
        for name in set(patterns) & set(SETS):
            self._take_set(name)
        for key in [key for pattern in patterns for key in self.keys(pattern)]:
            self.redis.delete(key)

    def strays(self):
        lasting, keys = tuple(self.prefix.encode() + start for start in LASTING), self.redis.keys()
        return [key for key in keys if not key.startswith(lasting) and self.redis.ttl(key) == -1]
