"""Who takes part, at which settings. Each peer has an environment of its own."""

import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

ENVIRONMENTS = Path(__file__).parent / ".peers"


@dataclass
class Contender:
    name: str
    settings: str
    fill: list[str]
    work: list[str]
    jobs: int = 30_000
    env: dict[str, str] = field(default_factory=dict)
    is_python_peer: bool = False


def fairkiq(kind, slots):
    way = "bulk" if kind == "def" else "bulk_async"
    return Contender(
        "fairkiq",
        f"`{kind}`, {slots} slots",
        [sys.executable, "on_fairkiq.py", way],
        [sys.executable, "-m", "fairkiq", "worker", "on_fairkiq", "-c", str(slots)],
        jobs=300_000,
    )


def python_peer(name, requirements, settings, work, **more):
    folder = ENVIRONMENTS / name
    python = str(folder / "bin" / "python")
    if not (folder / "installed").exists():
        print(f"Installing {name}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        install = ["install", "--quiet", *requirements.split(), "hiredis", "uvloop"]
        subprocess.run([python, "-m", "pip", *install], check=True)
        (folder / "installed").touch()
    ask = f"from importlib.metadata import version; print(version({name!r}))"
    version = subprocess.check_output([python, "-c", ask], text=True).strip()
    fill = [python, f"on_{name}.py", "single"]
    work = [python, "-m", *work.split()]
    return Contender(f"{name} {version}", settings, fill, work, is_python_peer=True, **more)


def huey():
    return python_peer(
        "huey", "huey redis", "1 worker", "huey.bin.huey_consumer on_huey.huey -w 1 -q -n"
    )


def python_peers():
    return [
        python_peer(
            "dramatiq",
            "dramatiq[redis]",
            "1 thread, prefetch 1,000",
            "dramatiq on_dramatiq --processes 1 --threads 1",
            env={"dramatiq_queue_prefetch": "1000"},
        ),
        huey(),
        python_peer(
            "taskiq",
            "taskiq taskiq-redis",
            "list broker, 100 tasks, prefetch 100",
            "taskiq worker on_taskiq:broker --workers 1 --max-async-tasks 100 "
            "--max-prefetch 100 --log-level ERROR",
        ),
        python_peer(
            "celery",
            "celery[redis]",
            "solo pool, prefetch 100",
            "celery -A on_celery worker --pool solo --concurrency 1 --loglevel ERROR "
            "--without-gossip --without-mingle --without-heartbeat",
            jobs=15_000,
        ),
    ]


def faktory_peers():
    def peer(name, settings, slots):
        who = python_peer(
            name, name, settings, f"on_{name}_client work", env={"BENCH_SLOTS": slots}
        )
        who.fill[1] = f"on_{name}_client.py"
        return who

    return [
        peer("faktory", "20 threads", "20"),
        peer("faktory", "100 threads", "100"),
        peer("pyfaktory", "20 processes", "20"),
    ]


def sidekiq():
    """None where Ruby lacks the sidekiq or the hiredis gem."""
    ask = ["ruby", "-e", 'require "sidekiq"; require "hiredis"; print Sidekiq::VERSION']
    if not shutil.which("ruby") or (found := subprocess.run(ask, capture_output=True)).returncode:
        print("Leaving out Sidekiq: install ruby-sidekiq and ruby-hiredis", file=sys.stderr)
        return None
    return Contender(
        f"Sidekiq {found.stdout.decode()} (Ruby)",
        "1 thread, hiredis",
        ["ruby", "on_sidekiq.rb", "bulk"],
        ["sidekiq", "-r", "./on_sidekiq.rb", "-c", "1", "-e", "production"],
        jobs=60_000,
    )
