"""The dashboard as an application: it guards each request, and hands it to a page or an action."""

import asyncio
import inspect
import secrets
from collections.abc import Awaitable, Callable, Iterable
from typing import Any
from urllib.parse import quote

from fairkiq.app import App
from fairkiq.job.errors import ConfigError, FairkiqError, StoreError
from fairkiq.job.util import checks
from fairkiq.web import actions, guards, http, pages, rendering
from fairkiq.web.http import Message, Receive, Request, Response, Send

Authorize = Callable[[Request], bool | Awaitable[bool]]
NOTICE = "fairkiq_notice"


class Dashboard:
    """An ASGI application; `.wsgi` is the same for WSGI. Mount either under any prefix.

    It needs a `password`, or an `authorize` function that gives True for a request that may pass.
    """

    def __init__(
        self,
        app: App,
        *,
        password: str | None = None,
        authorize: Authorize | None = None,
        read_only: bool = False,
    ) -> None:
        if password is None and authorize is None:
            raise ConfigError(
                "A dashboard can delete jobs and shows their arguments, so it needs password= or "
                "authorize=. `fairkiq web` serves one on localhost with neither."
            )
        if password is not None and not (isinstance(password, str) and password):
            raise ConfigError("The dashboard's password must be a non-empty string.")
        self.app = app
        self._password = password
        self._authorize = authorize and checks.function("authorize", authorize, "request")
        self._read_only = checks.flag("read_only", read_only)

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return
        request = http.from_asgi(scope)
        verdict = await asyncio.to_thread(self._ask, request)
        if not (
            response := self._refuse(
                request, await verdict if inspect.isawaitable(verdict) else verdict
            )
        ):
            request.body = await http.read_asgi_body(receive)
            response = await asyncio.to_thread(self._respond, request)
        await http.to_asgi(_finished(request, response), send)

    def wsgi(self, environ: Message, start_response: Callable[..., object]) -> Iterable[bytes]:
        request = http.from_wsgi(environ)
        return http.to_wsgi(
            self.handle(request, lambda: http.read_wsgi_body(environ)), start_response
        )

    def handle(self, request: Request, read_body: Callable[[], bytes]) -> Response:
        """For a framework's own view."""
        if inspect.iscoroutine(verdict := self._ask(request)):
            verdict.close()
            raise ConfigError("Outside ASGI, `authorize` must be a plain function, without async.")
        if not (response := self._refuse(request, verdict)):
            request.body = read_body()
            response = self._respond(request)
        return _finished(request, response)

    def _ask(self, request: Request) -> Any:
        return self._authorize(request) if self._authorize else True

    def _refuse(self, request: Request, verdict: object) -> Response | None:
        if verdict is not True:  # a response or a user is no yes, however truthy
            return Response(403, b"You may not see this dashboard.")
        return guards.refuse_without_password(request, self._password) if self._password else None

    def _respond(self, request: Request) -> Response:
        name = request.path.strip("/")
        if request.method == "POST":
            return self._act(request, name)
        if request.method not in ("GET", "HEAD"):
            return Response(
                405, b"Only GET and POST are served.", headers=[("Allow", "GET, HEAD, POST")]
            )
        return rendering.static_file(name) or self._show(request, name)

    def _show(self, request: Request, name: str) -> Response:
        token = request.cookies.get(guards.TOKEN, "")
        is_new = not (token.isascii() and token.isalnum() and len(token) == 32)
        token = secrets.token_hex(16) if is_new else token
        notice = "" if "x-live" in request.headers else request.cookies.get(NOTICE, "")
        frame = rendering.Frame(self.app, request, token, notice, self._read_only)
        try:
            if (page := pages.PAGES.get(name)) is None:
                raise pages.NotFound("There is no such page.")
            response = frame.render(
                f"{name or 'overview'}.html", page(self.app.admin, request.query)
            )
        except FairkiqError as error:
            status = (
                404
                if isinstance(error, pages.NotFound)
                else 503
                if isinstance(error, StoreError)
                else 400
            )
            response = frame.render("error.html", {"message": str(error)}, status)
        if is_new:
            response.headers.append(_cookie(request, guards.TOKEN, token))
        if notice and b'id="go-on"' not in response.body:  # a search that goes on to another page
            response.headers.append(_cookie(request, NOTICE, "", lasts=0))
        return response

    def _act(self, request: Request, name: str) -> Response:
        if self._read_only:
            return Response(403, b"This dashboard is read-only.")
        if len(request.body) > http.MAX_BODY:
            return Response(413, b"The form is too large.")
        if rejection := guards.refuse_forgery(request):
            return rejection
        if (action := actions.ACTIONS.get(name)) is None:
            return Response(404, b"There is no such action.")
        form = actions.Form(request.form)
        try:
            notice = action(self.app.admin, form)
        except FairkiqError as error:
            notice = f"!{error}"
        page, _, query = form.get("back").partition("?")
        back = f"{page}?{quote(query, safe='=&%+')}".rstrip("?") if page in pages.PAGES else ""
        headers = [
            ("Location", f"{quote(request.prefix)}/{back}"),
            _cookie(request, NOTICE, notice[:300], 30),
        ]
        return Response(303, headers=headers)


class LocalDashboard(Dashboard):
    """For `fairkiq web` and `fairkiq dev`, which listen on loopback themselves."""

    def __init__(self, app: App, read_only: bool = False) -> None:
        super().__init__(app, authorize=lambda request: True, read_only=read_only)

    def _refuse(self, request: Request, verdict: object) -> Response | None:
        return guards.refuse_unless_local(request)


def _finished(request: Request, response: Response) -> Response:
    response.headers += guards.HEADERS
    if not any(name == "Cache-Control" for name, _ in response.headers):
        response.headers.append(("Cache-Control", "no-store"))
    if request.method == "HEAD":
        response.body = b""
    return response


def _cookie(request: Request, name: str, value: str, lasts: int | None = None) -> tuple[str, str]:
    parts = [
        f"{name}={quote(value)}",
        f"Path={quote(request.prefix) or '/'}",
        "HttpOnly",
        "SameSite=Lax",
    ]
    parts += ["Secure"] * request.is_https + [f"Max-Age={lasts}"] * (lasts is not None)
    return "Set-Cookie", "; ".join(parts)
