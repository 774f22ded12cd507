"""What each feature costs: no-op jobs with it on, beside plain ones, taking turns."""

import argparse
import socket
from collections import defaultdict
from pathlib import Path
from statistics import median

from benchmarks import peers
from benchmarks.rig import free_port, rig


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="*", help="cases to run beside the plain one")
    parser.add_argument("--before", metavar="CHECKOUT", help="also run its plain jobs")
    options = parser.parse_args()

    with rig() as bench, socket.socket(type=socket.SOCK_DGRAM) as agent:
        agent.bind(("127.0.0.1", 0))
        cases = {
            "plain": ({}, []),
            "Datadog": ({"DD_DOGSTATSD_URL": f"udp://127.0.0.1:{agent.getsockname()[1]}"}, []),
            "Prometheus": ({}, ["--metrics-port", str(free_port())]),
            "unique": ({"BENCH_FEATURE": "unique"}, []),
            "batch": ({"BENCH_FEATURE": "batch"}, []),
            "track": ({"BENCH_FEATURE": "track"}, []),
        }
        if options.before:
            cases["before"] = ({"PYTHONPATH": Path(options.before, "src").resolve()}, [])
        chosen = [case for case in cases if case in ("plain", *(options.only or cases))]
        print(f"{bench.describe()}. Medians of {options.rounds} rounds.\n")
        rates = defaultdict(list)
        for case in chosen * options.rounds:
            env, flags = cases[case]
            for kind in ("def", "async def"):
                who = peers.fairkiq(kind, 50)
                who.work += flags
                rates[case, "bulk"].append(bench.fill(who, **env))
                rates[case, kind].append(bench.drain(who, **env))
            rates[case, "single"].append(bench.fill(who, "single", BENCH_JOBS=30_000, **env))
        huey, peer_rates = peers.huey(), []
        for _ in range(options.rounds):
            bench.fill(huey)
            peer_rates.append(bench.drain(huey))

    print(f"{huey.name} drains {median(peer_rates):,.0f} plain jobs a second.\n")
    print("| With | Drain, `def` | Drain, `async def` | `enqueue` | `enqueue_many` |")
    print("|---|--:|--:|--:|--:|")
    for case in chosen:
        cells = []
        for way in ("def", "async def", "single", "bulk"):
            rate = median(rates[case, way])
            cells.append(f"{rate:,.0f} ({rate / median(rates['plain', way]):.0%})")
        print(f"| {case} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
