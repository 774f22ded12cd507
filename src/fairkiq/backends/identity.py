"""A worker process's name in the fleet, as Sidekiq forms it."""

import os
import socket


def new_identity() -> str:
    host = os.environ.get("DYNO") or socket.gethostname()
    return f"{host}:{os.getpid()}:{os.urandom(6).hex()}"


def host_of(identity: str) -> str:
    return identity.rsplit(":", 2)[0]
