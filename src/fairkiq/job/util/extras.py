"""The optional parts, and what to say when one is not installed."""

import importlib.util

from fairkiq.job.errors import ConfigError

# For each extra, its modules and the packages that bring them.
EXTRAS = {
    "datadog": {"datadog": "datadog"},
    "django": {"django": "django"},
    "sqlalchemy": {"sqlalchemy": "sqlalchemy"},
    "otel": {"opentelemetry": "opentelemetry-api"},
    "prometheus": {"prometheus_client": "prometheus-client"},
    "web": {"jinja2": "jinja2", "uvicorn": "uvicorn"},
    "sentry": {"sentry_sdk": "sentry-sdk"},
}


def require(extra: str, purpose: str) -> None:
    modules = EXTRAS[extra]
    if missing := [modules[name] for name in modules if importlib.util.find_spec(name) is None]:
        raise ConfigError(f"{purpose} needs the `{extra}` extra: pip install {' '.join(missing)}")
