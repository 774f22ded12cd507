"""FastAPI and Starlette."""

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Unpack

from starlette.middleware.exceptions import ExceptionMiddleware
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Receive, Scope, Send

from fairkiq.app import App
from fairkiq.contrib.requests import HEADER, request_id, serving
from fairkiq.job.tenants import TenantId
from fairkiq.worker.settings import WorkerOptions

__all__ = ["JobContext", "lifespan", "request_id"]


def lifespan(
    jobs: App, **options: Unpack[WorkerOptions]
) -> Callable[[object], AbstractAsyncContextManager[None]]:
    """For `FastAPI(lifespan=...)`: a worker that starts and stops with the server."""

    @asynccontextmanager
    async def run(_: object) -> AsyncIterator[None]:
        async with jobs.worker(**options):
            yield

    return run


class JobContext:
    """Middleware that gives each request's jobs its tenant and its id.

    `tenant` is a function of the request, plain or async. A plain one runs on the event loop.
    """

    def __init__(
        self,
        app: ASGIApp,
        jobs: App,
        tenant: Callable[[HTTPConnection], TenantId | Awaitable[TenantId | None] | None]
        | None = None,
    ) -> None:
        self._app = app
        self._tenant = tenant
        jobs.propagate(request_id)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
            return
        request = HTTPConnection(scope)
        try:
            tenant = self._tenant(request) if self._tenant else None
            tenant = await tenant if inspect.isawaitable(tenant) else tenant
        except Exception as error:
            await _answer_as_a_view_would(error, scope, receive, send)
            return
        with serving(tenant, request.headers.get(HEADER)):
            await self._app(scope, receive, send)


async def _answer_as_a_view_would(
    error: Exception, scope: Scope, receive: Receive, send: Send
) -> None:
    """The app's handlers, such as that of HTTPException, lie inside all middleware."""

    async def view(*_: object) -> None:
        raise error

    handlers = getattr(scope.get("app"), "exception_handlers", {})
    inner = {kind: handle for kind, handle in handlers.items() if kind not in (500, Exception)}
    await ExceptionMiddleware(view, inner)(scope, receive, send)
