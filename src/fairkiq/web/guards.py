"""Who may see the dashboard, and which requests may change anything."""

import base64
import ipaddress
import secrets
from urllib.parse import urlsplit

from fairkiq.web.http import Request, Response

TOKEN = "fairkiq_token"
HEADERS = [
    (
        "Content-Security-Policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("X-Content-Type-Options", "nosniff"),
    ("Referrer-Policy", "same-origin"),
]


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def refuse_unless_local(request: Request) -> Response | None:
    """The Host is checked too, since another site's name can be made to point at this machine."""
    try:
        host = urlsplit(f"//{request.headers.get('host', '')}").hostname or ""
    except ValueError:
        host = ""
    proxied = {"forwarded", "x-forwarded-for", "x-real-ip"} & request.headers.keys()
    if is_loopback(host) and is_loopback(request.client) and not proxied:
        return None
    return Response(403, b"With no login, this dashboard answers only on localhost.")


def refuse_without_password(request: Request, password: str) -> Response | None:
    scheme, _, encoded = request.headers.get("authorization", "").partition(" ")
    try:
        given = base64.b64decode(encoded).partition(b":")[2] if scheme.lower() == "basic" else b""
    except ValueError:
        given = b""
    if secrets.compare_digest(given, password.encode()):
        return None
    challenge = ("WWW-Authenticate", 'Basic realm="fairkiq", charset="UTF-8"')
    return Response(401, b"Give the dashboard's password, with any name.", headers=[challenge])


def refuse_forgery(request: Request) -> Response | None:
    """Both checks: a neighbouring site can set a cookie, and an old browser names no site."""
    headers = request.headers
    if "sec-fetch-site" in headers:
        is_ours = headers["sec-fetch-site"] == "same-origin"
    else:
        hosts = (headers.get("host"), headers.get("x-forwarded-host"))
        is_ours = "origin" not in headers or headers["origin"].partition("://")[2] in hosts
    cookie, token = request.cookies.get(TOKEN, ""), request.form.get("token", [""])[0]
    if is_ours and cookie and secrets.compare_digest(cookie.encode(), token.encode()):
        return None
    return Response(
        403, b"This form did not come from the dashboard. Reload the page and try again."
    )
