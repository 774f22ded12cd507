"""A private PostgreSQL on loopback."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from support.server import free_port
from support.waiting import wait_for


def programs():
    """Their folder, or None."""
    found = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")), shutil.which("initdb")]
    return next((Path(path).resolve().parent for path in found if path), None)


@contextmanager
def postgres():
    """Gives the environment that names it."""
    port, folder = str(free_port()), programs()
    with tempfile.TemporaryDirectory() as data:
        quietly = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "cwd": data}
        if os.geteuid() == 0:  # which it refuses to run as
            shutil.chown(data, quietly.setdefault("user", "nobody"))
        subprocess.run(
            [folder / "initdb", "-N", "-A", "trust", "-U", "shop", data], check=True, **quietly
        )
        address = ["-h", "127.0.0.1", "-p", port]
        with subprocess.Popen(
            [folder / "postgres", "-F", "-D", data, "-k", data, *address], **quietly
        ) as server:
            try:
                wait_for(
                    lambda: (
                        subprocess.run(
                            [folder / "pg_isready", "-U", "shop", *address], **quietly
                        ).returncode
                        == 0
                    )
                )
                yield {
                    "PGHOST": "127.0.0.1",
                    "PGPORT": port,
                    "PGUSER": "shop",
                    "PGDATABASE": "postgres",
                }
            finally:
                server.send_signal(2)
