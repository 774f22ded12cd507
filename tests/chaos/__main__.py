"""Runs jobs through a series of faults, and audits the ledger. Exits with 1 if that fails."""

import argparse
import os
import shutil
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from random import Random

from support.waiting import wait_for

from chaos import jobs
from chaos.ledger import Ledger
from chaos.stage import FAULTS, Stage
from chaos.workload import Workload

TIMEOUT = 600


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=5, help="how often each fault strikes")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--faults", nargs="+", choices=FAULTS, default=FAULTS)
    parser.add_argument("--sabotage", action="store_true", help="break recovery on purpose")
    options = parser.parse_args()

    folder, ledger = Path(tempfile.mkdtemp(prefix="fairkiq-chaos-")), Ledger(jobs.CAPS)
    print(f"Logs are in {folder}, which is kept if anything goes wrong.")
    campaign(folder, ledger, options)
    ledger.read_runs(folder)
    if not report(ledger):
        sys.exit(1)
    shutil.rmtree(folder)


def campaign(folder, ledger, options):
    random, workload = Random(options.seed), Workload(options.seed, ledger)
    faults = options.faults * options.rounds
    random.shuffle(faults)
    launcher = "chaos.sabotage" if options.sabotage else "fairkiq"
    with (
        closing(Stage(folder, random, ledger, workload, launcher)) as stage,
        closing(jobs.app),
        ThreadPoolExecutor(1) as producer,
    ):
        os.environ["FAIRKIQ_URL"] = stage.url
        jobs.app.admin.cron.add("tick", "* * * * * *", jobs.tick.bind(), catch_up="all")
        first_tick = int(time.time()) + 1
        stage.store.wait_for_replica()

        wave = options.jobs / len(faults)
        for number, fault in enumerate(faults):
            filling = producer.submit(workload.fill_to, wave * (number + 1))
            moment = wave * (number + random.uniform(0.1, 0.6))
            wait_for(lambda: len(ledger.accepted) >= moment or filling.done(), TIMEOUT)  # noqa: B023
            print(f"{len(ledger.accepted):>9,} jobs: {fault.replace('_', ' ')}", flush=True)
            getattr(stage, fault)()
            filling.result(TIMEOUT)

        ledger.ticks = range(first_tick, int(time.time()))
        settle(stage, ledger)


def settle(stage, ledger):
    store, cron = stage.store, jobs.app.admin.cron
    wait_for(lambda: cron.list()[0].next_tick.timestamp() >= ledger.ticks.stop)
    cron.remove("tick")
    wait_for(lambda: not store.pending("retry", "schedule"), TIMEOUT)
    wait_for(lambda: store.size("fairkiq:leases") == 3)  # the dead have been forgotten
    stage.stop_workers()
    ledger.dead = {job["jid"] for job in store.take("dead")}
    ledger.strays = store.strays()


def report(ledger):
    """Returns whether every check holds."""
    print(
        f"\n{len(ledger.accepted):,} jobs accepted, {len(ledger.uncertain):,} uncertain, "
        f"{len(ledger.dead):,} dead. {len(ledger.runs):,} runs, {len(ledger.repeats()):,} of them "
        f"repeated. {len(ledger.batches):,} batches, {len(ledger.ticks):,} ticks. At most "
        f"{ledger.peaks()['capped']} ran at once under a cap of {ledger.caps['capped']}.\n"
    )
    findings = ledger.audit()
    for check, wrong in findings.items():
        print(f"{check}: {len(wrong)}", *wrong[:5], sep="\n    ")
    return not any(findings.values())


if __name__ == "__main__":
    main()
