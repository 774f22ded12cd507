"""Imports the modules that define an app's jobs."""

import importlib
import importlib.util
import os
import pkgutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from fairkiq.job.errors import ConfigError
from fairkiq.job.util import checks


class Discovery:
    def __init__(self, packages: Sequence[str] | None, beside: Mapping[str, Any]) -> None:
        """`beside` is the namespace of the module that made the app."""
        self._packages = None if packages is None else checks.each(checks.text)("jobs", packages)
        self.finders: list[Callable[[], Iterable[str]]] = []
        """Each names more modules, for a framework that knows where they are."""
        self._parent: str = getattr(beside.get("__spec__"), "parent", "")
        self._file = beside.get("__file__")

    def import_all(self) -> None:
        for module in (name for find in self.finders for name in find()):
            _import_tree(module)
        for package in self._default() if self._packages is None else self._packages:
            try:
                _import_tree(importlib.util.resolve_name(package, self._parent))
            except ModuleNotFoundError as error:
                if error.name and f"{package}.".startswith(f"{error.name}."):
                    raise ConfigError(f"jobs= names {package!r}, which cannot be found.") from None
                raise

    def _default(self) -> list[str]:
        if self._file and os.path.isdir(os.path.join(os.path.dirname(self._file), "workers")):
            return [".workers" if self._parent else "workers"]
        return []


def _import_tree(name: str) -> None:
    folders = list(getattr(importlib.import_module(name), "__path__", ()))
    children = {module.name for module in pkgutil.iter_modules(folders)}
    # pkgutil passes over folders that have no __init__.py, but Python imports them.
    for folder in filter(os.path.isdir, folders):
        children.update(entry.name for entry in os.scandir(folder) if entry.is_dir())
    for child in sorted(children - {"__main__", "__pycache__"}):
        if "." not in child:
            _import_tree(f"{name}.{child}")
