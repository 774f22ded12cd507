"""Flask."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import TYPE_CHECKING, Any, Unpack

from flask import Flask, request
from werkzeug.middleware.dispatcher import DispatcherMiddleware

from fairkiq.app import App
from fairkiq.contrib.requests import HEADER, request_id, serving
from fairkiq.job.job import Job
from fairkiq.job.tenants import TenantId
from fairkiq.worker.loops import LoopThread
from fairkiq.worker.settings import WorkerOptions

if TYPE_CHECKING:
    from fairkiq.web import Dashboard
    from fairkiq.worker.worker import Worker

__all__ = ["background_worker", "init_app", "mount", "request_id"]


def init_app(flask: Flask, jobs: App, tenant: Callable[[], TenantId | None] | None = None) -> None:
    """Give each request's jobs its tenant and its id, and run each job in the app's context.

    `tenant` is called before the view, after the `before_request` functions added so far.
    """
    jobs.propagate(request_id)

    @flask.before_request
    def enter() -> None:
        stack = request.environ[_key()] = ExitStack()
        stack.enter_context(serving(tenant() if tenant else None, request.headers.get(HEADER)))

    @flask.teardown_request
    def leave(error: BaseException | None) -> None:
        request.environ.pop(_key(), ExitStack()).close()

    jobs.hooks.around_callbacks.append(flask.app_context)

    def in_app_context(job: Job) -> Iterator[None]:
        with flask.app_context():  # in the chain, so that its teardown sees the job's error
            yield

    if plain_layers := jobs.worker_middleware.split()[1]:
        jobs.worker_middleware.insert_before(plain_layers[0], in_app_context)
    else:
        jobs.worker_middleware.add(in_app_context)


def _key() -> str:
    """For each thread, since a copied request context is torn down on another."""
    return f"fairkiq.context.{threading.get_ident()}"


def mount(flask: Flask, prefix: str, dashboard: Dashboard) -> None:
    mounts: dict[str, Any] = {"/" + prefix.strip("/"): dashboard.wsgi}
    flask.wsgi_app = DispatcherMiddleware(flask.wsgi_app, mounts)  # type: ignore[method-assign]


@contextmanager
def background_worker(jobs: App, **options: Unpack[WorkerOptions]) -> Iterator[None]:
    """A worker on a thread of its own, for as long as the block lasts."""

    async def start() -> Worker:
        return await jobs.worker(**options).__aenter__()

    with closing(LoopThread()) as loop:
        worker = loop.submit(start()).result()
        try:
            yield
        finally:
            loop.submit(worker.__aexit__()).result()
