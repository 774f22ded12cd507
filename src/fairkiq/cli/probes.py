"""`--probe-port`: /live and /ready, answered by the supervisor, which imports no app code."""

import socket
import socketserver
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler

from fairkiq.job.errors import ConfigError
from fairkiq.worker.supervisor import Supervisor


@contextmanager
def probes(supervisor: Supervisor, host: str, port: int) -> Iterator[None]:
    checks = {"/live": supervisor.why_not_live, "/ready": supervisor.why_not_ready}

    class Handler(BaseHTTPRequestHandler):
        timeout = 5

        def do_GET(self) -> None:
            check = checks.get(self.path.partition("?")[0])
            problem = check() if check else "Ask for /live or /ready."
            self.send_response(404 if check is None else 503 if problem else 200)
            self.send_header("Content-Type", "text/plain")
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(f"{problem or 'OK'}\n".encode())

        do_HEAD = do_GET

        def log_message(self, *args: object) -> None:
            pass

    class Server(socketserver.ThreadingTCPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        allow_reuse_address = daemon_threads = True

    try:
        server = Server((host, port), Handler)
    except (OSError, UnicodeError) as error:
        raise ConfigError(f"Cannot serve probes on {host}, port {port}: {error}.") from None
    with server:
        threading.Thread(target=server.serve_forever, name="fairkiq-probes", daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
