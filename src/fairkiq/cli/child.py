"""One worker process, as the supervisor starts it: `child.py CONFIG SOCKET DEADLINES`."""

import asyncio
import atexit
import gc
import os
import signal
import socket
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import msgspec
from msgspec import Raw
from msgspec.json import encode

from fairkiq.cli import logs
from fairkiq.cli.config import Config
from fairkiq.cli.loader import load_app
from fairkiq.job.errors import FairkiqError, StoreError
from fairkiq.job.logger import log
from fairkiq.job.util.platform import require_real_threads
from fairkiq.metrics.totals import Increase, Summing
from fairkiq.store.protocol import ProcessInfo, Store
from fairkiq.worker.introspection import log_stacks
from fairkiq.worker.process import KILL_GRACE, WorkerReport
from fairkiq.worker.supervisor import SIGNALS
from fairkiq.worker.timeouts import WatchedExecutor
from fairkiq.worker.worker import Worker


def command(config: Config) -> list[str]:
    # -P: a user's file must not shadow one of our imports. The loader adds the folder later.
    return [sys.executable, "-P", "-m", "fairkiq.cli.child", encode(config).decode()]


class Child:
    def __init__(self, config: Config, supervisor: socket.socket, deadlines: int) -> None:
        self._deadlines = deadlines
        self._config = config
        self._supervisor = supervisor
        self._orphaned = self._logging_is_complete = False
        self._loop = _new_loop()
        self._worker: Worker | None = None
        self._last_report: tuple[Store, ProcessInfo] | None = None
        self._increases: deque[Increase] = deque()

    def run(self) -> None:
        self._handle_signals()
        threading.Thread(target=self._obey, name="fairkiq-supervisor", daemon=True).start()
        # The loop is not running yet: an app may call asyncio.run as it is imported.
        try:
            app = load_app(self._config.app)
            self._worker = app.worker(**msgspec.structs.asdict(self._config.settings))
        finally:
            require_real_threads()  # a late patch breaks the import itself, with no word of why
        self._worker.retire_after(self._config.max_jobs, self._config.max_memory)
        if self._config.verbose:
            app.worker_middleware.add(logs.log_each_job)
        opened = app.store.get()
        if self._config.metrics_port:
            app.metrics.export_to(Summing(app.metrics.meter, self._increases.append))
        report = partial(self._report, opened)

        gc.freeze()  # what the imports made is here to stay, so no collection need walk it
        asyncio.set_event_loop(self._loop)
        self._loop.set_default_executor(WatchedExecutor(thread_name_prefix="asyncio"))
        serving = self._loop.create_task(self._worker.serve(report, self._deadlines))
        serving.add_done_callback(lambda _: self._loop.stop())
        while not serving.done():
            # In a task that a job started, these end the loop. The job gets them when it resumes.
            with suppress(SystemExit, KeyboardInterrupt):
                self._loop.run_forever()
        if self._last_report:
            self._report(*self._last_report)  # for the metrics of the last jobs
        serving.result()

    def _report(self, opened: Store, process: ProcessInfo) -> None:
        if process.state != "starting":  # its startup hooks have run
            self.complete_logging()
        self._last_report = opened, process
        metrics = [Raw(encode(self._increases.popleft())) for _ in range(len(self._increases))]
        with suppress(OSError):
            self._supervisor.sendall(encode(WorkerReport(opened.url, process, metrics)) + b"\n")

    def complete_logging(self) -> None:
        if not self._logging_is_complete:
            self._logging_is_complete = True
            logs.complete(self._config.log_format, self._config.verbose)

    def clean_up_if_orphaned(self) -> None:
        """Do what the supervisor would have done once this process had ended."""
        if not self._orphaned:
            return
        if self._last_report:
            opened, process = self._last_report
            with suppress(StoreError):
                asyncio.run(opened.leases().release(process.identity, crashed=False))
        os.killpg(0, signal.SIGKILL)

    def _handle_signals(self) -> None:
        """A service manager may signal every process, not just the supervisor."""
        for name in SIGNALS:
            number = signal.Signals[f"SIG{name}"]
            signal.signal(number, lambda *_, name=name: self._signal(name))
        _keep_handlers_from_forks()

    def _obey(self) -> None:
        with suppress(OSError):
            for line in self._supervisor.makefile():
                self._signal(line.strip())
        # Nobody beats for us now. Hand the jobs back before they are given to another.
        log.error("The supervisor is gone. Stopping.")
        self._orphaned = True
        self._tell(lambda worker: worker.stop(timeout=0))
        time.sleep(KILL_GRACE)
        os.killpg(0, signal.SIGKILL)

    def _signal(self, name: str) -> None:
        if name == "TTIN":
            log_stacks(self._loop)  # not through the loop, which may be the thing that is stuck
        elif name == "TSTP":
            self._tell(Worker.quiet)
        elif self._worker is None:
            os._exit(0)  # still importing, so there is nothing to put back
        else:
            self._tell(Worker.stop)

    def _tell(self, action: Callable[[Worker], object]) -> None:
        self._loop.call_soon_threadsafe(lambda: self._worker and action(self._worker))


def _keep_handlers_from_forks() -> None:
    """A process that a job forks must die of TERM like any other.

    It is born with our handlers, which would swallow an early signal. So signals wait out the fork.
    """
    numbers = [signal.Signals[f"SIG{name}"] for name in SIGNALS]
    forker = threading.local()

    def block() -> None:
        forker.mask = signal.pthread_sigmask(signal.SIG_BLOCK, numbers)

    def unblock() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, forker.mask)

    def restore_defaults() -> None:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
        unblock()

    os.register_at_fork(before=block, after_in_parent=unblock, after_in_child=restore_defaults)


def _new_loop() -> asyncio.AbstractEventLoop:
    try:
        import uvloop
    except ImportError:
        return asyncio.new_event_loop()
    return uvloop.new_event_loop()


def main() -> None:
    config = msgspec.json.decode(sys.argv[1], type=Config)
    supervisor = socket.socket(fileno=int(sys.argv[2]))
    supervisor.set_inheritable(False)
    os.set_inheritable(deadlines := int(sys.argv[3]), False)
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    logs.prepare(config.log_format, config.verbose)
    child, status = Child(config, supervisor, deadlines), 1
    try:
        child.run()
        status = 0
    except FairkiqError as error:
        child.complete_logging()
        log.error("%s", error, exc_info=_raised_in_users_code(error))
    except BaseException:
        child.complete_logging()
        log.exception("The worker cannot go on.")
    # Not a normal exit, which would wait for threads whose jobs have already been put back.
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
    child.clean_up_if_orphaned()
    os._exit(status)


def _raised_in_users_code(error: BaseException) -> bool:
    """Only then does a traceback help: it shows the line with the wrong option."""
    modules = (
        frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)
    )
    ours = {"__main__", "fairkiq", *sys.stdlib_module_names}
    return any(module.partition(".")[0] not in ours for module in modules)


if __name__ == "__main__":
    main()
