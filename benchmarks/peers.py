"""Who takes part, at which settings. Each peer has an environment of its own."""

import shutil
import subprocess
import sys
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

ENVIRONMENTS = Path(__file__).parent / ".peers"


@dataclass(eq=False)
class Contender:
    family: str
    """One of fairkiq, Python, Sidekiq and BullMQ."""
    name: str
    settings: str
    fill: list[str]
    """Its last word is the way to enqueue."""
    work: list[str]
    jobs: int = 30_000
    env: dict[str, str] = field(default_factory=dict)

    def filling(self, way):
        return [*self.fill[:-1], way]


def fairkiq(kind, slots, module="on_fairkiq"):
    return Contender(
        "fairkiq",
        "fairkiq",
        f"`{kind}`, {slots:,} slots",
        [sys.executable, f"{module}.py", "bulk" if kind == "def" else "bulk_async"],
        [sys.executable, "-m", "fairkiq", "worker", module, "-c", str(slots)],
        jobs=300_000,
    )


@cache
def _installed(name, requirements):
    """Its Python, and its version."""
    folder = ENVIRONMENTS / name
    python = str(folder / "bin" / "python")
    if not (folder / "installed").exists():
        print(f"Installing {name}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        install = ["install", "--quiet", *requirements.split(), "hiredis", "uvloop"]
        subprocess.run([python, "-m", "pip", *install], check=True)
        (folder / "installed").touch()
    ask = f"from importlib.metadata import version; print(version({name!r}))"
    return python, subprocess.check_output([python, "-c", ask], text=True).strip()


@cache
def fairkiq_as_installed():
    """A Python that has it with no extras: redis-py imports some of them if they are there."""
    python = str(ENVIRONMENTS / "fairkiq" / "bin" / "python")
    subprocess.run([sys.executable, "-m", "venv", ENVIRONMENTS / "fairkiq"], check=True)
    subprocess.run([python, "-m", "pip", "install", "--quiet", ENVIRONMENTS.parents[1]], check=True)
    return python


def python_peer(name, requirements, settings, work, **more):
    python, version = _installed(name, requirements)
    fill, work = [python, f"on_{name}.py", "single"], [python, "-m", *work.split()]
    return Contender("Python", f"{name} {version}", settings, fill, work, **more)


def realistic(who):
    """The same contender at the same settings, on the realistic job."""
    module = who.fill[1].removesuffix(".py")
    fill, work = (
        [w.replace(module, f"{module}_realistic") for w in c] for c in (who.fill, who.work)
    )
    return replace(who, fill=fill, work=work, jobs=min(who.jobs, 150_000))


def _threads(count):
    return f"{count} thread{'s' * (count > 1)}"


def huey(threads=1):
    work = f"huey.bin.huey_consumer on_huey.huey -w {threads} -q -n"
    return python_peer("huey", "huey redis", _threads(threads), work)


def dramatiq(threads=1):
    return python_peer(
        "dramatiq",
        "dramatiq[redis]",
        f"{_threads(threads)}, prefetch 1,000",
        f"dramatiq on_dramatiq --processes 1 --threads {threads}",
        env={"dramatiq_queue_prefetch": "1000"},
    )


def taskiq(tasks=100):
    return python_peer(
        "taskiq",
        "taskiq taskiq-redis",
        f"list broker, {tasks:,} tasks and prefetch",
        f"taskiq worker on_taskiq:broker --workers 1 --max-async-tasks {tasks} "
        f"--max-prefetch {tasks} --log-level ERROR",
    )


def celery():
    return python_peer(
        "celery",
        "celery[redis]",
        "solo pool, prefetch 100",
        "celery -A on_celery worker --pool solo --concurrency 1 --loglevel ERROR "
        "--without-gossip --without-mingle --without-heartbeat",
        jobs=10_000,
    )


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


@cache
def sidekiq(threads=1):
    """None where Ruby lacks the sidekiq or the hiredis gem."""
    ask = ["ruby", "-e", 'require "sidekiq"; require "hiredis"; print Sidekiq::VERSION']
    if not shutil.which("ruby") or (found := subprocess.run(ask, capture_output=True)).returncode:
        print("Leaving out Sidekiq: install ruby-sidekiq and ruby-hiredis", file=sys.stderr)
        return None
    return Contender(
        "Sidekiq",
        f"Sidekiq {found.stdout.decode()} (Ruby)",
        f"{_threads(threads)}, hiredis",
        ["ruby", "on_sidekiq.rb", "bulk"],
        ["sidekiq", "-r", "./on_sidekiq.rb", "-c", str(threads), "-e", "production"],
        jobs=60_000,
    )


@cache
def bullmq():
    """None without npm."""
    if not shutil.which("npm"):
        print("Leaving out BullMQ: install Node and npm", file=sys.stderr)
        return None
    modules = ENVIRONMENTS / "bullmq" / "node_modules"
    if not modules.exists():
        install = ["install", "--silent", "--prefix", modules.parent, "bullmq", "ioredis"]
        subprocess.run(["npm", *install], check=True)
    ask = f"require('{modules}/bullmq/package.json').version"
    return Contender(
        "BullMQ",
        f"BullMQ {subprocess.check_output(['node', '-p', ask], text=True).strip()} (Node)",
        "concurrency 100",
        ["node", "on_bullmq.cjs", "bulk"],
        ["node", "on_bullmq.cjs", "work"],
        jobs=100_000,
        env={"NODE_PATH": str(modules)},
    )
