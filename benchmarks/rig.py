"""A private Redis, and processes that report one figure each."""

import os
import platform
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import redis

from fairkiq.store.redis.embedded import server_program

CONTENDERS = Path(__file__).parent / "contenders"
TIMEOUT = 300
START_UP = 2.0


def wait_for(condition, what, every=0.05):
    deadline = time.monotonic() + TIMEOUT
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(every)
    return value


def kill_all(process):
    if process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(process.pid)
            parent.suspend()  # or it would replace them
            for one in [*parent.children(recursive=True), parent]:
                with suppress(psutil.NoSuchProcess):
                    one.kill()
    process.wait()


class Rig:
    def __init__(self, port, folder):
        self.port = port
        self.url = f"redis://127.0.0.1:{port}/0"
        self.redis = redis.Redis.from_url(self.url, socket_timeout=TIMEOUT)
        self.folder = Path(folder)
        self.result = self.folder / "result"

    def start_redis(self):
        command = [server_program(), "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        self._server = subprocess.Popen(command, cwd=self.folder, stdout=subprocess.DEVNULL)
        wait_for(self._answers, "Redis", every=0.005)

    def stop_redis(self):
        self._server.kill()
        self._server.wait()

    def _answers(self):
        with suppress(redis.ConnectionError):
            return self.redis.ping()

    def describe(self):
        info = self.redis.info()
        server = f"Valkey {info['valkey_version']}" if "valkey_version" in info else None
        return (
            f"{os.cpu_count()} {platform.machine()} cores, Python {platform.python_version()}, "
            f"{server or 'Redis ' + info['redis_version']} on TCP loopback without persistence"
        )

    @contextmanager
    def running(self, command, **env):
        """A contender's process, with everything that it starts."""
        self.result.write_text("")
        env = self._environment(env)
        with (self.folder / "log").open("w") as log:
            process = subprocess.Popen(command, cwd=CONTENDERS, env=env, stdout=log, stderr=log)
        try:
            yield process
        finally:
            kill_all(process)

    def measure(self, command, **env):
        """Run a command until it reports its figure."""
        with self.running(command, **env) as process:
            return self.figures(process)[0]

    def figures(self, process):
        wait_for(lambda: process.poll() is not None or self.reported(), process.args)
        if not self.reported():
            raise RuntimeError(f"{process.args} failed:\n{(self.folder / 'log').read_text()}")
        return list(map(float, self.result.read_text().split()))

    def fill(self, who, way=None, **env):
        """Empty Redis, and return the rate at which the contender fills it."""
        self.redis.flushall()
        command = who.filling(way) if way else who.fill
        return self.measure(command, **{"BENCH_JOBS": who.jobs, **who.env, **env})

    def drain(self, who, **env):
        return self.measure(who.work, **{"BENCH_JOBS": who.jobs, **who.env, **env})

    def lags(self, who, way, jobs=1000, pause=0.005):
        """The p50, p99 and worst ms from a job's time to its start, on an idle worker."""
        self.redis.flushall()
        env = {"BENCH_JOBS": jobs, "BENCH_PAUSE": pause, **who.env}
        with self.running(who.work, **env) as worker:
            time.sleep(START_UP)
            subprocess.run(who.filling(way), cwd=CONTENDERS, env=self._environment(env), check=True)
            return self.figures(worker)

    def cpu(self):
        """Seconds that Redis has used."""
        info = self.redis.info("cpu")
        return info["used_cpu_sys"] + info["used_cpu_user"]

    def _environment(self, env):
        ours = {"BENCH_URL": self.url, "BENCH_RESULT": self.result, **env}
        return {**os.environ, **{name: str(value) for name, value in ours.items()}}

    def reported(self):
        return self.result.read_text().endswith("\n")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def rig():
    with tempfile.TemporaryDirectory() as folder:
        rig = Rig(free_port(), folder)
        try:
            rig.start_redis()
            yield rig
        finally:
            rig.stop_redis()
