"""Drains no-op jobs from the `faktory` server on PATH, with fairkiq and its Python peers."""

import argparse
import shutil
import socket
import subprocess
import sys
import tempfile
from collections import defaultdict
from contextlib import contextmanager, suppress
from dataclasses import replace

from benchmarks import peers
from benchmarks.compare import print_rates
from benchmarks.rig import free_port, rig, wait_for

JOBS = 30_000


@contextmanager
def faktory():
    port = free_port()

    def answers():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    with tempfile.TemporaryDirectory() as folder:
        command = ["faktory", "-b", f"127.0.0.1:{port}", "-w", f"127.0.0.1:{free_port()}"]
        command += ["-d", folder, "-c", folder, "-l", "error"]
        with subprocess.Popen(
            command, stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL
        ) as server:
            try:
                wait_for(answers, "Faktory")
                yield f"tcp://127.0.0.1:{port}"
            finally:
                server.terminate()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--alone", action="store_true", help="leave out the peers")
    options = parser.parse_args()
    if not shutil.which("faktory"):
        sys.exit("This needs the `faktory` server on PATH.")

    contenders = [peers.fairkiq(kind, slots) for slots in (50, 10) for kind in ("def", "async def")]
    if not options.alone:
        contenders += peers.faktory_peers()
    producers = {way: replace(contenders[0], settings=way) for way in ("single", "bulk")}
    drained, enqueued = defaultdict(list), defaultdict(list)
    with rig() as bench:
        for _ in range(options.rounds):
            for way, who in producers.items():
                with faktory() as url:
                    enqueued[who].append([bench.fill(who, way, BENCH_URL=url, BENCH_JOBS=JOBS)])
            for who in contenders:
                with faktory() as url:
                    rate = bench.fill(who, BENCH_URL=url, BENCH_JOBS=JOBS)
                    drained[who].append([bench.drain(who, BENCH_URL=url, BENCH_JOBS=JOBS)])
                if who.family != "fairkiq":
                    enqueued[who].append([rate])
    for title, figures in (("Draining", drained), ("Enqueueing", enqueued)):
        print(f"\n{title}\n")
        print_rates(figures)


if __name__ == "__main__":
    main()
