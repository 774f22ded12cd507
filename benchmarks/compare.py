"""Drains no-op jobs with fairkiq and its peers, taking turns, and prints the medians."""

import argparse
from collections import defaultdict
from statistics import median

from rich.console import Console
from rich.progress import track

from benchmarks import peers
from benchmarks.rig import rig


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--alone", action="store_true", help="leave out the peers")
    options = parser.parse_args()

    contenders = [peers.fairkiq(kind, slots) for slots in (50, 10) for kind in ("def", "async def")]
    if not options.alone:
        contenders += filter(None, [peers.sidekiq(), *peers.python_peers()])

    drained, enqueued = defaultdict(list), defaultdict(list)
    with rig() as bench:
        print(f"{bench.describe()}. Medians of {options.rounds} rounds.\n")
        turns = contenders * options.rounds
        for who in track(turns, "Measuring", console=Console(stderr=True), auto_refresh=False):
            way = who.fill[-1]
            if way == "bulk":
                bench.redis.flushall()
                single = bench.measure([*who.fill[:-1], "single"], BENCH_JOBS=30_000)
                enqueued[who.name, "one at a time"].append(single)
            bench.redis.flushall()
            rate = bench.measure(who.fill, BENCH_JOBS=who.jobs)
            enqueued[who.name, "one at a time" if way == "single" else "in bulk"].append(rate)
            drained[id(who)].append(bench.measure(who.work, BENCH_JOBS=who.jobs, **who.env))
    print_tables(contenders, drained, enqueued)


def print_tables(contenders, drained, enqueued):
    best = max((median(drained[id(who)]) for who in contenders if who.is_python_peer), default=0)
    print("| Worker | Settings | Jobs/s | Lowest to highest | To the fastest Python peer |")
    print("|---|---|--:|--:|--:|")
    for who in contenders:
        rates = drained[id(who)]
        ratio = f"{median(rates) / best:.1f}x" if best else ""
        spread = f"{min(rates):,.0f} to {max(rates):,.0f}"
        print(f"| {who.name} | {who.settings} | {median(rates):,.0f} | {spread} | {ratio} |")

    print("\n| Producer | Enqueue | Jobs/s |\n|---|---|--:|")
    for (name, way), rates in enqueued.items():
        print(f"| {name} | {way} | {median(rates):,.0f} |")


if __name__ == "__main__":
    main()
