"""Finds the app that `module:name` points at."""

import importlib
import os
import sys

from fairkiq.app import App
from fairkiq.job.errors import ConfigError


def load_app(target: str, folder: str | None = None) -> App:
    """It looks in `folder` first, by default the current one."""
    location, _, name = target.partition(":")
    module_name = os.path.normpath(location.removesuffix(".py")).replace(os.sep, ".")
    if not all(module_name.split(".")):
        raise ConfigError(f"{target!r} is not a module. Write it as in shop.jobs:app.")
    if (folder := folder or os.getcwd()) not in sys.path[:1]:
        sys.path.insert(0, folder)
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        if error.name and f"{module_name}.".startswith(f"{error.name}."):
            raise ConfigError(f"There is no module {module_name!r} in {folder}.") from None
        raise

    apps = {key: value for key, value in vars(module).items() if isinstance(value, App)}
    if not name and len(set(apps.values())) == 1:
        return apps.popitem()[1]
    if (app := apps.get(name or "app")) is None:
        others = ", ".join(f"{module_name}:{key}" for key in apps)
        hint = f" It has {others}." if others else ""
        raise ConfigError(f"{module_name} has no fairkiq App named {name or 'app'!r}.{hint}")
    return app
