"""What `fairkiq worker` runs with: flags, over a config file, over the defaults."""

import difflib
import os
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct

from fairkiq.job.errors import ConfigError
from fairkiq.job.util import checks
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
    table = _table_in(document, path)

    if "queues" in table:
        raise ConfigError(
            f"{path} lists `queues`, but a worker finds its queues from the jobs, so that a list "
            "can never leave one unserved. Remove it. Set weights with @app.job(queue_weight=), "
            "and narrow a worker with -q or skip_queues."
        )
    settings = {name.replace("-", "_"): value for name, value in table.items()}
    if twice := [name for name in table if "-" in name and name.replace("-", "_") in table]:
        raise ConfigError(f"{path} sets `{twice[0]}` twice, with - and with _. Remove one.")
    try:
        return checks.checked(settings, _IN_FILE, "The file")
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None


def _table_in(document: dict[str, Any], path: Path) -> dict[str, Any]:
    """[tool.fairkiq], or all of a file that is ours alone. A setting elsewhere is a slip."""
    tools = document["tool"] if isinstance(document.get("tool"), dict) else {}
    if misnamed := next(_misnamed_tables(document), None):
        raise ConfigError(f"{path} has [{misnamed}], but the table's name is [tool.fairkiq].")
    if "fairkiq" not in tools and path.name != "pyproject.toml":
        return document
    if not isinstance(table := tools.get("fairkiq", {}), dict):
        raise ConfigError(f"In {path}, tool.fairkiq must be one table: [tool.fairkiq].")
    for name, value in (*document.items(), *tools.items()):
        is_ours = "fairkiq" in tools or name.replace("-", "_") in _IN_FILE
        if is_ours and not isinstance(value, dict) and not _is_list_of_tables(value):
            raise ConfigError(f"{path} sets `{name}` outside [tool.fairkiq]. Move it below that.")
    return table


def _misnamed_tables(document: dict[str, Any]) -> Iterator[str]:
    for name, table in document.items():
        if _is_meant_as_ours(name, table):
            yield f'"{name}"' if "." in name else name
        for inner, value in table.items() if isinstance(table, dict) else ():
            if (name, inner) != ("tool", "fairkiq") and _is_meant_as_ours(inner, value):
                yield f"{name}.{inner}"


def _is_meant_as_ours(name: str, table: object) -> bool:
    if not isinstance(table, dict):
        return False
    has_settings = any(key.replace("-", "_") in _IN_FILE for key in table)
    is_near = difflib.get_close_matches(name.lower(), ["fairkiq"], cutoff=0.8)
    return bool(is_near) or ("fairkiq" in name.lower() and has_settings)


def _is_list_of_tables(value: object) -> bool:
    return isinstance(value, list) and any(isinstance(item, dict) for item in value)
