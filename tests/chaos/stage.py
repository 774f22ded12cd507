"""A primary, a replica, a Sentinel, a proxy and three workers; and the faults that strike them."""

import time
from contextlib import ExitStack, closing, contextmanager

from support.deployments import Sentinel, eventually
from support.fleet import Fleet
from support.proxy import Proxy
from support.waiting import wait_for

from chaos.ledger import Strike

LEASE = 4
PATIENT = "replicas=1&failover_timeout=300"
NEVER = 10**9
FAULTS = []


def fault(method):
    FAULTS.append(method.__name__)
    return method


class Stage:
    def __init__(self, folder, random, ledger, workload, launcher):
        self._random, self._ledger, self._workload = random, ledger, workload
        self._launcher = launcher
        with ExitStack() as stack:
            self.store = Sentinel(folder, "--appendonly", "yes", "--appendfsync", "always")
            stack.enter_context(closing(self.store))
            self._fail_over_after(NEVER)
            self._proxy = stack.enter_context(closing(Proxy(self.store)))
            self.url = f"{self._proxy.url}?{PATIENT}"
            self._fleet = Fleet(folder, self.url)
            self._fleet.write("worker.toml", f"lease = {LEASE}\ntimeout = 5\nconcurrency = 30")
            stack.callback(self.stop_workers)
            self._urls = [self.url, self.url, f"{self.store.url}&{PATIENT}"]
            self._workers = []
            self._workers += map(self._start_worker, self._urls)
            self.close = stack.pop_all().close

    def stop_workers(self):
        while self._workers:
            self._workers.pop().stop()

    # Each fault is over when its method returns.

    @fault
    def kill_child(self):
        with self._striking() as worker:
            started = worker.log.count("Serving")
            for child in worker.children():
                child.kill()
            worker.logs("Serving", started + 1)

    @fault
    def kill_supervisor(self):
        with self._striking() as worker:
            children = worker.children()
            worker.signal("KILL")
            worker.wait()
            wait_for(lambda: not any(map(_is_alive, children)))

    @fault
    def kill_host(self):
        with self._striking() as worker:
            worker.kill()

    @fault
    def freeze(self):
        with self._striking() as worker:
            woken = worker.log.count("lease is gone")
            [child] = worker.children()
            worker.signal_all("STOP")
            wait_for(lambda: not self._has_lease(child.pid))
            worker.signal_all("CONT")
            worker.logs("lease is gone", woken + 1)

    @fault
    def terminate(self):
        with self._striking(explains=False) as worker:
            assert worker.stop() == 0

    @fault
    def drop_replies(self):
        lost = self._proxy.lose_replies(self._random.randint(5, 40), b"")
        wait_for(lambda: len(lost) >= 5)

    @fault
    def reset_connections(self):
        for _ in range(5):
            self._proxy.reset_all()
            time.sleep(self._random.uniform(0.02, 0.2))

    @fault
    def flush_scripts(self):
        for _ in range(5):
            self.store.redis.script_flush()
            time.sleep(self._random.uniform(0.02, 0.2))

    @fault
    def fill_redis(self):
        refused = self._workload.refused_as_full
        self.store.redis.config_set("maxmemory", 1)
        wait_for(lambda: self._workload.refused_as_full > refused + 20 or not self.store.pending())
        self.store.redis.config_set("maxmemory", 0)

    @fault
    def kill_redis(self):
        self.store.primary.stop()
        time.sleep(self._random.uniform(0, 2))
        self.store.primary.start()
        self.store.wait_for_replica()

    @fault
    def fail_over(self):
        """With replication cut first, so that the replica lacks the latest writes."""
        store, began = self.store, time.time()
        store.wait_until_ready()
        self._fail_over_after(1000)
        store.cut_replication()
        time.sleep(self._random.uniform(0.05, 0.5))
        store.primary.stop()
        store.wait_for_failover()
        eventually(lambda: store.sentinel.redis.sentinel_master("jobs")["port"] == store.port)
        self._fail_over_after(NEVER)
        self._ledger.strikes.append(Strike(began, time.time() + 1))
        store.replica.start()
        store.rejoin()

    @contextmanager
    def _striking(self, explains=True):
        number = self._random.randrange(len(self._workers))
        worker, began = self._workers[number], time.time()
        pids = {child.pid for child in worker.children()}
        yield worker
        if explains:
            self._ledger.strikes.append(Strike(began, time.time(), pids))
        if worker.popen.poll() is not None:
            self._workers[number] = self._start_worker(self._urls[number])

    def _start_worker(self, url):
        command = ("-m", self._launcher, "worker", "chaos.jobs:app", "-C", "worker.toml")
        return self._fleet.python(*command, FAIRKIQ_URL=url).logs("Serving")

    def _has_lease(self, pid):
        leases = self.store.redis.zrange("fairkiq:leases", 0, -1)
        return any(f":{pid}:".encode() in identity for identity in leases)

    def _fail_over_after(self, milliseconds):
        self.store.sentinel.redis.sentinel_set("jobs", "down-after-milliseconds", milliseconds)


def _is_alive(process):
    return process.is_running() and process.status() != "zombie"
