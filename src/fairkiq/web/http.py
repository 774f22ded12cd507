"""A request and a response that belong to no framework, to and from ASGI and WSGI."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, MutableMapping
from http import HTTPStatus
from typing import Any
from urllib.parse import parse_qs, unquote

from msgspec import Struct, field

MAX_BODY = 1_000_000  # which nginx allows by default

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]


class Request(Struct):
    """What an `authorize` callback gets."""

    method: str
    prefix: str
    """Where the dashboard is mounted."""
    path: str
    query_string: str
    headers: Mapping[str, str]
    """By names in lower case."""
    client: str
    is_https: bool
    native: Any
    """The ASGI scope, the WSGI environ, or Django's request."""
    body: bytes = b""

    @property
    def cookies(self) -> dict[str, str]:
        # Not http.cookies, which gives up on all of them at the first that it dislikes.
        pairs = (part.strip().partition("=") for part in self.headers.get("cookie", "").split(";"))
        return {name: unquote(value) for name, _, value in pairs}

    @property
    def query(self) -> dict[str, str]:
        return {name: values[0] for name, values in parse_qs(self.query_string).items()}

    @property
    def form(self) -> dict[str, list[str]]:
        return parse_qs(self.body.decode(errors="replace"), keep_blank_values=True)


class Response(Struct):
    status: int
    body: bytes = b""
    content_type: str = "text/plain; charset=utf-8"
    headers: list[tuple[str, str]] = field(default_factory=list)

    def all_headers(self) -> list[tuple[str, str]]:
        own = [("Content-Type", self.content_type), ("Content-Length", str(len(self.body)))]
        return own + self.headers


def from_asgi(scope: Message) -> Request:
    prefix = scope.get("root_path", "").rstrip("/")
    path = scope["path"]
    headers: dict[str, str] = {}
    for name, value in ((k.decode("latin-1"), v.decode("latin-1")) for k, v in scope["headers"]):
        headers[name] = f"{headers[name]}; {value}" if name in headers else value
    return Request(
        scope["method"],
        prefix,
        path.removeprefix(prefix) if f"{path}/".startswith(f"{prefix}/") else path,
        scope["query_string"].decode(errors="replace"),
        headers,
        (scope.get("client") or [""])[0],
        scope.get("scheme") == "https",
        scope,
    )


async def read_asgi_body(receive: Receive) -> bytes:
    body, more = b"", True
    while more and len(body) <= MAX_BODY:
        message = await receive()
        body, more = body + message.get("body", b""), message.get("more_body", False)
    return body


async def to_asgi(response: Response, send: Send) -> None:
    headers = [(name.lower().encode(), value.encode()) for name, value in response.all_headers()]
    await send({"type": "http.response.start", "status": response.status, "headers": headers})
    await send({"type": "http.response.body", "body": response.body})


def from_wsgi(environ: Message) -> Request:
    def text(name: str) -> str:
        return str(environ.get(name, "").encode("latin-1").decode(errors="replace"))

    return Request(
        environ["REQUEST_METHOD"],
        text("SCRIPT_NAME").rstrip("/"),
        text("PATH_INFO"),
        text("QUERY_STRING"),
        {k[5:].lower().replace("_", "-"): v for k, v in environ.items() if k.startswith("HTTP_")},
        environ.get("REMOTE_ADDR", ""),
        environ["wsgi.url_scheme"] == "https",
        environ,
    )


def read_wsgi_body(environ: Message) -> bytes:
    length = environ.get("CONTENT_LENGTH") or "0"
    return (
        bytes(environ["wsgi.input"].read(min(int(length), MAX_BODY + 1)))
        if length.isdecimal()
        else b""
    )


def to_wsgi(response: Response, start_response: Callable[..., object]) -> Iterable[bytes]:
    start_response(
        f"{response.status} {HTTPStatus(response.status).phrase}", response.all_headers()
    )
    return [response.body]
