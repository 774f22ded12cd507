"""The job that counts: a UUID, a small nested document, and one of 500 tenants.

Each queue asks a cached policy about the tenant and carries a request's id from the producer to
the job, with one middleware on each side, in the way that it offers for that.
"""

import functools
import random
from contextvars import ContextVar
from uuid import uuid4

import tally

TENANTS = [f"tenant-{number}" for number in range(500)]
request_id = ContextVar("request_id", default="f3a9c2d1e0b84756")


def is_allowed(tenant):
    return tenant != "suspended"


is_allowed_cached = functools.cache(is_allowed)


def arguments(number):
    order = {
        "number": number,
        "currency": "EUR",
        "customer": {"name": "Ada Lovelace", "email": "ada@example.test", "vip": False},
        "lines": [
            {"sku": "A-100", "count": 2, "price": 9.5},
            {"sku": "B-7", "count": 1, "price": 120.0},
        ],
    }
    return uuid4(), order, random.choice(TENANTS)


def ship(order):
    tally.work(order["number"])


def calls(numbers):
    return (arguments(number) for number, *_ in numbers)
