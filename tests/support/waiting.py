"""Waits that end as soon as something is true, and fail at a deadline."""

import asyncio
import time

DEADLINE = 30


def _polls(condition, deadline):
    end = time.monotonic() + deadline
    while not (value := condition()):
        assert time.monotonic() < end, f"still not true after {deadline} s"
        yield
    return value


def wait_for(condition, deadline=DEADLINE):
    polls = _polls(condition, deadline)
    try:
        while True:
            next(polls)
            time.sleep(0.005)
    except StopIteration as done:
        return done.value


async def until(condition, deadline=DEADLINE):
    polls = _polls(condition, deadline)
    try:
        while True:
            next(polls)
            await asyncio.sleep(0.005)
    except StopIteration as done:
        return done.value


async def drain(app, store, **options):
    """Run a worker until nothing is waiting or running."""
    async with app.worker(**options):
        await until(lambda: not store.pending())
