"""Templates and static files. Whatever a template prints is escaped, and shown as text."""

import hashlib
import json
from functools import cache
from importlib import resources
from typing import Any
from urllib.parse import quote, urlencode

import jinja2
from markupsafe import Markup

from fairkiq.admin import formats
from fairkiq.app import App
from fairkiq.job.util.text import printable
from fairkiq.job.util.version import __version__
from fairkiq.web import charts, confirming
from fairkiq.web.http import Request, Response

STATIC = {"app.css": "text/css", "app.js": "text/javascript", "icon.svg": "image/svg+xml"}
MAX_SHOWN = 50_000


def _as_text(value: Any) -> Any:
    """Control characters could hide or reverse the text around them."""
    if isinstance(value, Markup) or not isinstance(value, str):
        return "" if value is None else value
    return "\n".join(map(printable, value.split("\n")))


def _pretty(value: Any) -> str:
    text = json.dumps(value, indent=2, ensure_ascii=False)
    return text if len(text) <= MAX_SHOWN else f"{text[:MAX_SHOWN]}\n... ({len(text):,} characters)"


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("fairkiq.web"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    finalize=_as_text,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters |= {
    "number": "{:,}".format,
    "compact": formats.compact,
    "duration": formats.duration,
    "relative": formats.relative,
    "percent": formats.percent,
    "limit": formats.limit,
    "tenant": formats.tenant,
    "pretty": _pretty,
    "pick": confirming.pick,
    "sparkline": charts.sparkline,
}
_templates.globals |= {"version": __version__, "new_id": confirming.new_id}


@cache
def _static(name: str) -> tuple[bytes, str]:
    content = resources.files("fairkiq.web").joinpath(f"static/{name}").read_bytes()
    return content, hashlib.blake2s(content, digest_size=6).hexdigest()


def static_file(path: str) -> Response | None:
    folder, _, name = path.partition("/")
    if folder != "static" or name not in STATIC:
        return None
    lasting = ("Cache-Control", "private, max-age=31536000, immutable")
    return Response(200, _static(name)[0], f"{STATIC[name]}; charset=utf-8", [lasting])


class Frame:
    """What every page has around it."""

    def __init__(
        self, app: App, request: Request, token: str, notice: str, read_only: bool
    ) -> None:
        self._app = app
        self._prefix = quote(request.prefix)
        self.page = request.path.strip("/")
        self.query = request.query
        self.token = token
        self.notice = notice
        self.read_only = read_only

    @property
    def title(self) -> str:
        return self._app.name or ""

    def url(self, page: str = "", /, **query: object) -> str:
        return f"{self._prefix}/{self.address(page, **query)}"

    def address(self, page: str, /, **query: object) -> str:
        given = {name: value for name, value in query.items() if value not in (None, "")}
        return f"{page}?{urlencode(given)}" if given else page

    def here(self, **changes: object) -> str:
        return self.url(self.page, **{**self.query, "cursor": None, **changes})

    @property
    def back(self) -> str:
        return self.address(self.page, **self.query)

    def static(self, name: str) -> str:
        return self.url(f"static/{name}", v=_static(name)[1])

    def render(self, template: str, context: dict[str, Any], status: int = 200) -> Response:
        page = _templates.get_template(template).render(context, frame=self, url=self.url)
        return Response(status, page.encode(), "text/html; charset=utf-8")
