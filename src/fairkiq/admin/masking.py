"""Keeps what looks like a secret off the screen."""

import re
from collections.abc import Sequence
from typing import Any

MASK = "********"
_is_secret = re.compile(
    r"passw|passphrase|passcode|secret|token|credential|authoriz|cookie|session|signature|bearer"
    r"|(api|private|access|signing|encryption|license)[_-]?key|card[_-]?n"
    r"|(?<![a-z])(pass|pwd|pin|otp|jwt|ssn|cv[cv]|auth|dsn)(?![a-z])",
    re.IGNORECASE,
).search


def masked(value: Any, name: str = "", depth: int = 0) -> Any:
    if _is_secret(name) or depth > 100:
        return MASK
    if isinstance(value, dict):
        return {key: masked(item, key, depth + 1) for key, item in value.items()}
    return [masked(item, "", depth + 1) for item in value] if isinstance(value, list) else value


def masked_args(args: Sequence[Any], names: Sequence[str]) -> list[Any]:
    """`names` are the job's positional parameters, as far as they are known."""
    return [masked(value, names[at] if at < len(names) else "") for at, value in enumerate(args)]
