"""What the demo's scenes are played on: a worker, the ledger and the terminal."""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rich.console import Console

from fairkiq.cli.demo import jobs
from fairkiq.client.ref import JobRef

TIMEOUT = 30.0

Entry = dict[str, Any]


def wait_until(condition: Callable[[], bool]) -> None:
    """Gives up in silence: the verdict that follows will tell."""
    deadline = time.monotonic() + TIMEOUT
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)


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

        def all_finished() -> bool:
            watch(finished := len({entry["jid"] for entry in self.entries("finished", refs)}))
            return finished == len(refs)

        wait_until(all_finished)
        return self.entries("finished", refs)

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
