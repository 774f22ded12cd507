"""Runs each scene against a real store and worker, and believes only the ledger."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress
from rich.table import Table

from fairkiq.cli.demo import jobs
from fairkiq.client.ref import JobRef
from fairkiq.core.context import tenant

IMAGES = 400
PATIENCE = 30.0

Entry = dict[str, Any]


class Stage:
    def __init__(self, folder: Path, console: Console) -> None:
        self.console = console
        self.folder = folder
        self.ledger = folder / "ledger.jsonl"
        self.ledger.touch()
        self.enqueued: set[str] = set()
        self.failures = 0

    def entries(self, event: str, refs: Sequence[JobRef] | None = None) -> list[Entry]:
        lines = self.ledger.read_text().split("\n")[:-1]  # the last may be half written
        jids = self.enqueued if refs is None else {ref.jid for ref in refs}
        return [e for e in map(json.loads, lines) if e["event"] == event and e["jid"] in jids]

    def follow(
        self, refs: Sequence[JobRef], watch: Callable[[int], object] = lambda finished: None
    ) -> list[Entry]:
        """Wait for these jobs, telling `watch` how many have finished."""
        self.enqueued.update(ref.jid for ref in refs)
        deadline = time.monotonic() + PATIENCE
        while True:
            entries = self.entries("finished", refs)
            watch(finished := len({entry["jid"] for entry in entries}))
            if finished == len(refs) or time.monotonic() > deadline:
                return entries
            time.sleep(0.02)

    @contextmanager
    def worker(self, slots: int) -> Iterator[None]:
        command = [sys.executable, "-m", "fairkiq", "worker", jobs.__name__, "-c", str(slots)]
        with (
            (self.folder / "worker.log").open("a") as log,
            subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log) as process,
        ):
            try:
                yield
            finally:
                process.terminate()

    def scene(self, title: str, setting: str) -> None:
        self.console.print(f"\n[bold]{title}[/]  [dim]{setting}[/]")

    def verdict(self, holds: bool, text: str) -> None:
        self.failures += not holds
        self.console.print(f"  {'[green]ok[/]' if holds else '[red]FAILED[/]'}  {text}")


def priorities(stage: Stage) -> None:
    stage.scene("Priority", "four jobs enqueued at 80, 90, 100, 70")
    refs = [jobs.send_email.using(priority=number).enqueue() for number in (80, 90, 100, 70)]
    with stage.worker(slots=1):
        order = [entry["priority"] for entry in stage.follow(refs)]
    stage.verdict(order == [100, 90, 80, 70], f"they ran as {', '.join(map(str, order))}")


def context(stage: Stage) -> None:
    stage.scene("Context", "user-7 of the tenant acme enqueues a job")
    token = jobs.user.set("user-7")
    with tenant("acme"):
        ref = jobs.send_email.enqueue()
    jobs.user.reset(token)
    seen = [f"{entry['user']} of {entry['tenant']}" for entry in stage.follow([ref])]
    stage.verdict(seen == ["user-7 of acme"], f"in the worker it ran as {', '.join(seen)}")


def retry(stage: Stage) -> None:
    stage.scene("Retry", "the bank hangs up on the first try")
    attempts = [str(entry["attempt"]) for entry in stage.follow([jobs.charge_card.enqueue()])]
    stage.verdict(attempts == ["2"], f"the card was charged on attempt {', '.join(attempts)}")


def crash(stage: Stage) -> None:
    stage.scene("Crash", f"{IMAGES} jobs, and kill -9 for the worker a third of the way in")
    refs = jobs.app.enqueue_many(jobs.resize_image.bind(number) for number in range(IMAGES))
    killed: list[int] = []
    with Progress(" ", BarColumn(), MofNCompleteColumn(), console=stage.console) as progress:
        bar = progress.add_task("", total=IMAGES)

        def watch(finished: int) -> None:
            progress.update(bar, completed=finished)
            if finished >= IMAGES / 3 and not killed:
                killed.append(stage.entries("started", refs)[-1]["pid"])
                os.kill(killed[0], signal.SIGKILL)

        finished = stage.follow(refs, watch)
    starts = Counter(entry["jid"] for entry in stage.entries("started", refs))
    again = sum(count > 1 for count in starts.values())
    count = len({entry["jid"] for entry in finished})
    stage.verdict(
        bool(killed) and count == IMAGES and all(entry["attempt"] == 1 for entry in finished),
        f"{count} finished; the {again} that were cut off ran again, with no retry spent",
    )


def summary(stage: Stage) -> None:
    finished = {entry["jid"] for entry in stage.entries("finished")}
    lost = len(stage.enqueued - finished)
    stage.failures += lost
    table = Table("Enqueued", "Runs started", "Finished", "Lost")
    counts = len(stage.enqueued), len(stage.entries("started")), len(finished), lost
    table.add_row(*map(str, counts))
    stage.console.print("", table)


def tell() -> int:
    """Returns the exit status."""
    with tempfile.TemporaryDirectory(prefix="fairkiq-demo-") as folder, closing(jobs.app):
        stage = Stage(Path(folder), Console(highlight=False))
        os.environ["FAIRKIQ_URL"] = f"embedded://{folder}/store"
        os.environ[jobs.LEDGER] = str(stage.ledger)
        priorities(stage)
        with stage.worker(slots=10):
            for scene in (context, retry, crash):
                scene(stage)
        summary(stage)
        if stage.failures:
            stage.console.out((stage.folder / "worker.log").read_text())
        return 1 if stage.failures else 0
