"""Runs a page's Python samples in order, as `python -m support.samples PAGE`."""

import ast
import re
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, ExitStack, nullcontext
from contextvars import ContextVar
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock
from uuid import UUID

import fairkiq


def samples(page, language="python"):
    return re.findall(rf"^```{language}\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)


def readers_own(page):
    """What the samples take a reader's program to have."""
    app = fairkiq.App("shop", jobs=[])
    order = SimpleNamespace(id=UUID(int=7), shop="acme", is_paid=False)

    def charge(order_id: UUID, *, tenant_id: str):
        order.is_paid = True

    def invoice(order_id: UUID): ...
    def notify(shop_id): ...
    def report(): ...

    text = "".join(samples(page))
    jobs = {
        function.__name__: app.job(function)
        for function in (charge, invoice, notify, report)
        if f"def {function.__name__}(" not in text
    }
    scene = {
        "__name__": "reader",
        **{kind.__name__: kind for kind in (AsyncIterator, ContextVar, Decimal, fairkiq.Limit)},
        **jobs,
        "fairkiq": fairkiq,
        "app": app,
        "order": order,
        "orders": [order],
        "checkout": lambda order: jobs["charge"].enqueue(order.id, tenant_id=order.shop),
        "shop": SimpleNamespace(id="acme", zone="Asia/Tokyo"),
        "meeting": SimpleNamespace(start=datetime(2100, 1, 1, tzinfo=UTC)),
        "password": "a long password",
        "api": Mock(),
        "statsd": Mock(),
        "is_suspended": lambda tenant: False,
        "is_enterprise": lambda tenant: False,
        "current_user": ContextVar("user", default=7),
        "acting_as": nullcontext,
        "serve": print,
        "serve_requests": AsyncExitStack().aclose,
        "Client": AsyncExitStack,
    }
    if "Session(" in text:
        from sqlalchemy import create_engine, orm

        class Base(orm.DeclarativeBase): ...

        class Order(Base):
            __tablename__ = "orders"
            id: orm.Mapped[int] = orm.mapped_column(primary_key=True)

        Base.metadata.create_all(engine := create_engine("sqlite://"))
        scene |= {"Session": orm.Session, "engine": engine, "order": Order()}
    return scene


def run(page):
    from fairkiq.worker.loops import LoopThread

    scene = readers_own(page)
    for sample in samples(page):
        # A statement at a time, so that a worker is there once a result is asked for.
        with ExitStack() as stack:
            for node in ast.parse(sample).body:
                module = ast.Module([node], [])
                if ".result(" in ast.unparse(node):
                    from fairkiq.contrib.flask import background_worker

                    stack.enter_context(background_worker(scene["app"]))
                code = compile(module, page.name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
                if coroutine := eval(code, scene):
                    LoopThread().submit(coroutine).result()
                if getattr(node, "name", "").startswith("test_"):
                    scene["order"].is_paid = False
                    mode = node.args.args[0].arg.removesuffix("_jobs")
                    with getattr(fairkiq.testing, mode)(scene["app"]) as kit:
                        scene[node.name](kit)
    scene["app"].close()


if __name__ == "__main__":
    run(Path(sys.argv[1]))
