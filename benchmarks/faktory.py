"""Drains no-op jobs from the `faktory` server on PATH, with fairkiq and its Python peers."""

import argparse
import shutil
import socket
import subprocess
import sys
import tempfile
from collections import defaultdict
from contextlib import contextmanager, suppress

from benchmarks import peers
from benchmarks.compare import print_tables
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
    drained, enqueued = defaultdict(list), defaultdict(list)
    with rig() as bench:
        for who in contenders * options.rounds:
            for fill in [who.fill, [*who.fill[:-1], "single"]][: 1 + (who is contenders[0])]:
                with faktory() as url:
                    env = {"BENCH_URL": url, "BENCH_JOBS": JOBS, **who.env}
                    way = "one at a time" if fill[-1] == "single" else "in bulk"
                    enqueued[who.name, way].append(bench.measure(fill, **env))
                    if fill is who.fill:
                        drained[id(who)].append(bench.measure(who.work, **env))
    print_tables(contenders, drained, enqueued)


if __name__ == "__main__":
    main()
