"""fairkiq beside its peers, case by case. They take turns, and each figure is a median."""

import argparse
import time
from collections import defaultdict
from dataclasses import replace
from statistics import median

from benchmarks.distance import at_a_distance
from benchmarks.peers import bullmq, celery, dramatiq, fairkiq, huey, realistic, sidekiq, taskiq
from benchmarks.rig import START_UP, rig

KINDS = ("def", "async def")
WAYS = ("enqueue", "enqueue_many")
LARGE = {"BENCH_BYTES": 1_000_000, "BENCH_JOBS": 400}
SLOW = {"BENCH_WAIT": 0.01}


def drain(bench, who, **env):
    bench.fill(who, **env)
    return [bench.drain(who, **env)]


def drain_slow(bench, who):
    return drain(bench, who, **SLOW, BENCH_JOBS=min(who.jobs, 20_000))


def drain_many_slow(bench, who):
    return drain(bench, who, **SLOW)


def drain_from_afar(bench, who):
    env = {"BENCH_JOBS": 4000 if who.name.startswith("taskiq") else 15_000, **SLOW}
    bench.fill(who, **env)
    with at_a_distance(bench.port, 0.001) as url:
        return [bench.drain(who, **env, BENCH_URL=url)]


def drain_rubys(bench, who):
    """From when they appear, so that staging them is timed too."""
    bench.fill(who)
    bench.redis.rename("queue:default", "aside")
    with bench.running(who.work, BENCH_JOBS=who.jobs) as worker:
        time.sleep(START_UP)
        started = time.time()
        bench.redis.rename("aside", "queue:default")
        bench.figures(worker)
        return [who.jobs / (bench.result.stat().st_mtime - started)]


def enqueue(way, most):
    return lambda bench, who: [bench.fill(who, way, BENCH_JOBS=min(who.jobs, most))]


def pick_up(bench, who):
    return bench.lags(who, "single")[:2]


def noop_contenders():
    ours = [fairkiq(kind, slots) for slots in (50, 10) for kind in KINDS]
    mix = replace(fairkiq("def", 50, "on_fairkiq_mix"), settings="the mix, 50 slots", jobs=10**6)
    return [*ours, mix, bullmq(), sidekiq(), huey(), taskiq(), dramatiq(), celery()]


def ruby_contenders():
    ruby = sidekiq()
    return [replace(fairkiq("def", 50), fill=ruby.fill), ruby] if ruby else []


def slow_contenders():
    return [*(fairkiq(kind, 100) for kind in KINDS), taskiq(), dramatiq(100), huey(100)]


def producers(*contenders):
    return [replace(who, settings="") for who in (fairkiq("def", 10), *contenders) if who]


def on_the_realistic_job(*ours):
    return list(map(realistic, (*ours, huey(), dramatiq())))


def enqueue_realistic(bench, who):
    way = "bulk" if who.settings == "`enqueue_many`" else "single"
    return [bench.fill(who, way, BENCH_JOBS=who.jobs if way == "bulk" else 20_000)]


CASES = {
    "realistic": (
        "The realistic job: draining",
        drain,
        lambda: on_the_realistic_job(*(fairkiq(kind, n) for n in (50, 10) for kind in KINDS)),
    ),
    "realistic-enqueue": (
        "The realistic job: enqueueing",
        enqueue_realistic,
        lambda: [
            replace(who, settings=who.settings * (who.family == "fairkiq"))
            for who in on_the_realistic_job(
                *(replace(fairkiq("def", 10), settings=f"`{way}`") for way in WAYS)
            )
        ],
    ),
    "realistic-pickup": (
        "The realistic job: from an enqueue to its start on an idle worker",
        pick_up,
        lambda: on_the_realistic_job(fairkiq("def", 10)),
    ),
    "large": (
        "Jobs of 1 MB: draining",
        lambda bench, who: drain(bench, who, **LARGE),
        # With its prefetch, Dramatiq would have fetched them all before the clock starts.
        lambda: [fairkiq("def", 50), huey(), replace(dramatiq(), settings="1 thread", env={})],
    ),
    "large-enqueue": (
        "Jobs of 1 MB: enqueueing one at a time",
        lambda bench, who: [bench.fill(who, "single", **LARGE)],
        lambda: producers(huey(), dramatiq()),
    ),
    "drain": ("No-op jobs", drain, noop_contenders),
    "ruby": ("No-op jobs that Ruby has pushed", drain_rubys, ruby_contenders),
    "slow": (
        "Jobs that wait 10 ms, where 100 slots allow 10,000 a second",
        drain_slow,
        lambda: [*slow_contenders(), bullmq(), sidekiq(100)],
    ),
    "many": (
        "Jobs that wait 10 ms, with 1,000 slots",
        drain_many_slow,
        lambda: [fairkiq("async def", 1000), taskiq(1000)],
    ),
    "far": ("Jobs that wait 10 ms, 1 ms from Redis", drain_from_afar, slow_contenders),
    "enqueue": (
        "Enqueueing one at a time",
        enqueue("single", 30_000),
        lambda: producers(huey(), dramatiq(), taskiq(), celery(), sidekiq(), bullmq()),
    ),
    "aenqueue": (
        "Enqueueing from 100 tasks",
        enqueue("concurrent", 100_000),
        lambda: producers(taskiq()),
    ),
    "bulk": (
        "Enqueueing in bulk",
        enqueue("bulk", 300_000),
        lambda: producers(sidekiq() and replace(sidekiq(), jobs=300_000), bullmq()),
    ),
    "pickup": (
        "From an enqueue to its start on an idle worker",
        pick_up,
        lambda: [fairkiq("def", 10), huey(), taskiq(), dramatiq(), celery()],
    ),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--alone", action="store_true", help="leave out the peers")
    parser.add_argument("--chart", metavar="FILE", help="draw the realistic drain")
    options = parser.parse_args()

    with rig() as bench:
        print(f"{bench.describe()}. Medians of {options.rounds} rounds.")
        for case in options.only:
            title, measure, contenders = CASES[case]
            chosen = [w for w in contenders() if w and (w.family == "fairkiq" or not options.alone)]
            figures = defaultdict(list)
            for who in chosen * options.rounds:
                figures[who].append(measure(bench, who))
            print(f"\n{title}\n")
            (print_lags if measure is pick_up else print_rates)(figures)
            if case == "realistic" and options.chart:
                from benchmarks.chart import draw_rates

                draw_rates(
                    options.chart, {who: median(r for (r,) in figures[who]) for who in chosen}
                )


def print_rates(figures):
    """Ours are also given as multiples of each family's fastest."""
    rates = {who: [rate for (rate,) in rounds] for who, rounds in figures.items()}
    best = defaultdict(float)
    for who in rates:
        if who.family != "fairkiq":
            best[who.family] = max(best[who.family], median(rates[who]))
    families = [family for family in ("Python", "Sidekiq", "BullMQ") if family in best]
    print_row("Queue", "Jobs/s", "Range", *(f"To {family}" for family in families))
    print("|---|" + "--:|" * (2 + len(families)))
    for who, own in rates.items():
        ratios = [f"{median(own) / best[one]:.2f}x" * (who.family == "fairkiq") for one in families]
        print_row(label(who), f"{median(own):,.0f}", f"{min(own):,.0f} to {max(own):,.0f}", *ratios)


def print_lags(figures):
    print("| Queue | p50 | p99 |\n|---|--:|--:|")
    for who, rounds in figures.items():
        print_row(label(who), *(f"{median(lags):.2f} ms" for lags in zip(*rounds, strict=True)))


def label(who):
    return ", ".join(filter(None, (who.name, who.settings)))


def print_row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
