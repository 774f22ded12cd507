"""Runs each scene against a real store and worker, and believes only the ledger."""

import os
import signal
import tempfile
from collections import Counter
from contextlib import closing
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress
from rich.table import Table

from fairkiq.cli.demo import jobs
from fairkiq.cli.demo.stage import Stage, wait_until
from fairkiq.job.context import tenant

FLOOD = 250
IMAGES = 400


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


def noisy_tenant(stage: Stage) -> None:
    stage.scene("Fairness", f"a noisy tenant enqueues {FLOOD} jobs, then a small one enqueues 1")
    resize = jobs.resize_image
    flood = jobs.app.enqueue_many(map(resize.using(tenant="noisy").bind, range(FLOOD)))
    wait_until(lambda: bool(stage.entries("started", flood)))
    ref = resize.using(tenant="small").enqueue(0)
    order = [entry["jid"] for entry in stage.follow([*flood, ref])]
    place = order.index(ref.jid) + 1 if ref.jid in order else FLOOD + 1
    stage.verdict(
        place < FLOOD / 2, f"the small tenant's job finished in place {place}, not {FLOOD + 1}"
    )


def suspended_tenant(stage: Stage) -> None:
    stage.scene("Policy", "a tenant with 5 jobs waiting is suspended, then reinstated")
    send, admin = jobs.send_email.using(tenant="overdue"), jobs.app.admin.tenant("overdue")
    admin.pause()  # so that they are still waiting when the suspension comes
    refs = jobs.app.enqueue_many(send.bind() for _ in range(5))
    jobs.suspension("overdue").touch()
    jobs.in_good_standing.invalidate("overdue")
    admin.resume()
    [late] = jobs.app.enqueue_many([send.bind()])
    wait_until(lambda: admin.status().held == len(refs))
    held = admin.status().held
    stage.verdict(
        held == len(refs) and late.reason == "denied",
        f"{held} jobs were held, and a new one was {late.reason or 'accepted'}",
    )

    jobs.suspension("overdue").unlink()
    jobs.in_good_standing.invalidate("overdue")
    order = [entry["jid"] for entry in stage.follow(refs)]
    stage.verdict(order == [ref.jid for ref in refs], f"then {len(order)} ran, in their order")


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
            for scene in (context, retry, noisy_tenant, suspended_tenant, crash):
                scene(stage)
        summary(stage)
        if stage.failures:
            stage.console.out((stage.folder / "worker.log").read_text())
        return 1 if stage.failures else 0
