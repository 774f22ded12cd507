"""What `fairkiq worker` runs with: flags, over a config file, over the defaults."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct

from fairkiq.core import checks
from fairkiq.core.errors import ConfigError
from fairkiq.worker.settings import CHECKS, Settings, worker_settings

WEB_PORT = 8750


class Config(Struct, frozen=True):
    app: str
    settings: Settings
    processes: int = 1
    verbose: bool = False
    log_format: str | None = None
    max_jobs: int | None = None
    max_memory: int | None = None
    metrics_port: int | None = None
    metrics_host: str = "127.0.0.1"
    probe_port: int | None = None
    probe_host: str = "0.0.0.0"  # a kubelet asks from outside, and learns only yes or no


_OWN: dict[str, checks.Check] = {
    "app": checks.text,
    "processes": checks.count,
    "verbose": checks.flag,
    "log_format": checks.one_of("text", "json"),
    "max_jobs": checks.count,
    "max_memory": checks.count,
    "metrics_port": checks.port,
    "metrics_host": checks.text,
    "probe_port": checks.port,
    "probe_host": checks.text,
}
_IN_FILE = {name: check for name, check in {**_OWN, **CHECKS}.items() if name != "queues"}


def load(path: Path | None, flags: Mapping[str, Any], **defaults: Any) -> Config:
    given = {name: value for name, value in flags.items() if value not in (None, ())}
    merged = {**defaults, **_read(path), **_in_environment(), **given}
    own = checks.checked({name: merged.pop(name, None) for name in _OWN}, _OWN, "fairkiq")
    if "app" not in own:
        raise ConfigError(
            "Name the app, as in `fairkiq worker shop.jobs:app`, or set `app` under "
            "[tool.fairkiq] in pyproject.toml."
        )
    return Config(settings=worker_settings(merged, "fairkiq"), **own)


def named_app() -> str | None:
    return {**_read(None), **_in_environment()}.get("app")


def _in_environment() -> dict[str, Any]:
    return {"app": app} if (app := os.environ.get("FAIRKIQ_APP")) else {}


def _read(given: Path | None) -> dict[str, Any]:
    path = given or Path("pyproject.toml")
    if given is None and not path.exists():
        return {}
    try:
        document = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise ConfigError(f"{path} cannot be read as UTF-8 TOML: {error}") from None
    match document:
        case {"tool": {"fairkiq": dict(table)}}:
            pass
        case _:
            table = {} if path.name == "pyproject.toml" else document

    if "queues" in table:
        raise ConfigError(
            f"{path} lists `queues`, but a worker finds its queues from the jobs, so that a list "
            "can never leave one unserved. Remove it. Set weights with @app.job(queue_weight=), "
            "and narrow a worker with -q or skip_queues."
        )
    try:
        return checks.checked(
            {name.replace("-", "_"): value for name, value in table.items()}, _IN_FILE, "The file"
        )
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None
