"""Serves the dashboard by itself."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn

from fairkiq.job.errors import ConfigError
from fairkiq.web.dashboard import Dashboard


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except (OSError, UnicodeError) as error:
        raise ConfigError(f"Cannot serve the dashboard on {host}, port {port}: {error}.") from None


def address_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://{f'[{host}]' if ':' in host else host}:{port}/"


def server_for(dashboard: Dashboard) -> uvicorn.Server:
    options = {"log_config": None, "log_level": "warning", "lifespan": "off", "ws": "none"}
    return uvicorn.Server(uvicorn.Config(dashboard, server_header=False, **options))  # type: ignore[arg-type]


@contextmanager
def in_the_background(dashboard: Dashboard, listener: socket.socket) -> Iterator[None]:
    server = server_for(dashboard)
    thread = threading.Thread(target=server.run, args=[[listener]], name="fairkiq-web", daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join(timeout=5)
