"""Real `fairkiq` processes, run in a project folder of the test's own."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from support.waiting import DEADLINE, wait_for

TESTS = Path(__file__).parents[1]


class Process:
    def __init__(self, command, folder, env, log):
        self._log = log
        with log.open("w") as output:
            self.popen = subprocess.Popen(
                command, cwd=folder, env=env, stdout=output, stderr=output, start_new_session=True
            )

    @property
    def log(self):
        return self._log.read_text()

    def logs(self, text, times=1):
        try:
            wait_for(lambda: self.log.count(text) >= times)
        except AssertionError:
            raise AssertionError(f"{text!r} is not in:\n{self.log}") from None
        return self

    def children(self):
        return psutil.Process(self.popen.pid).children()

    def signal(self, name):
        self.popen.send_signal(signal.Signals[f"SIG{name}"])

    def signal_all(self, name):
        """The process and its children, as a service manager does."""
        for process in [*self.children(), self.popen]:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(signal.Signals[f"SIG{name}"])

    def wait(self):
        return self.popen.wait(DEADLINE)

    def stop(self):
        self.signal("TERM")
        return self.wait()

    def kill(self):
        """As a host dies: every process at once, and no code runs."""
        self.signal("STOP")
        self.signal_all("KILL")
        self.wait()


class Fleet:
    def __init__(self, folder, url):
        self.folder = folder
        self.ledger = folder / "ledger"
        self.ledger.touch()
        self.env = {**os.environ, "FAIRKIQ_URL": url, "PYTHONPATH": str(TESTS)}
        self._processes = []

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)

    def spawn(self, *command, **env):
        env = {name: value for name, value in (self.env | env).items() if value is not None}
        log = self.folder / f"{len(self._processes)}.log"
        self._processes.append(Process(command, self.folder, env, log))
        return self._processes[-1]

    def python(self, *args, **env):
        return self.spawn(sys.executable, *args, **env)

    def fairkiq(self, *args, **env):
        return self.python("-m", "fairkiq", *args, **env)

    def worker(self, *args, lease=20, **env):
        """A worker for support/jobs.py, once it has started."""
        self.write("worker.toml", f"lease = {lease}")
        worker = self.fairkiq("worker", "support.jobs:app", "-C", "worker.toml", *args, **env)
        return worker.logs("Serving")

    def notes(self, event):
        lines = self.ledger.read_text().split("\n")[:-1]
        return [note for note in map(json.loads, lines) if note["event"] == event]

    def noted(self, event, count=1):
        return wait_for(lambda: len(notes := self.notes(event)) >= count and notes)

    def open_gate(self):
        self.write("gate", "")

    def close(self):
        for process in self._processes:
            if process.popen.poll() is None:
                self.open_gate()
                process.stop()
            print(process.log[-10_000:])
