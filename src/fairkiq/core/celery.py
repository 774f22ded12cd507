"""What to write in place of Celery's names."""

_OURS = {
    "delay": "job.enqueue(...)",
    "delay_on_commit": "job.enqueue(...), which waits for Django's commit",
    "apply_async": "job.using(...).enqueue(...)",
    "s": "job.bind(...)",
    "si": "job.bind(...)",
    "countdown": "delay=",
    "eta": "at=",
    "bind": "fairkiq.current_job() in the job",
    "max_retries": "retry=",
    "autoretry_for": "retry_on=",
    "retry_backoff": "backoff=lambda attempt, error: min(600, 10 * 2 ** (attempt - 1)), which "
    "doubles as retry_backoff=10 does. A number is a constant wait",
    "default_retry_delay": "backoff=",
    "time_limit": "timeout=",
    "soft_time_limit": "timeout=",
    "rate_limit": "limit=Limit(rate=...)",
}


def hint(name: str) -> str:
    return f" In place of Celery's, use {_OURS[name]}." if name in _OURS else ""
