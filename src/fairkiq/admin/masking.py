"""Keeps what looks like a secret off the screen."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice, repeat
from typing import Any

MASK = "********"
_SECRET = re.compile(
    r"passw|passphrase|passcode|secret|token|credential|authoriz|cookie|session|signature|bearer"
    r"|(api|private|access|signing|encryption|license)[ _-]?key|card[ _-]?n"
    r"|(?<![a-z])(pass|pwd|pin|otp|jwt|ssn|cv[cv]|auth|dsn)(?![a-z])",
    re.IGNORECASE,
)
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")


def _is_secret(name: str) -> bool:
    return bool(_SECRET.search(name) or _SECRET.search(_HUMP.sub("_", name)))


def masked(value: Any, name: str = "", depth: int = 0) -> Any:
    if _is_secret(name) or depth > 100:
        return MASK
    if isinstance(value, dict):
        return {key: masked(item, str(key), depth + 1) for key, item in value.items()}
    if not isinstance(value, list):
        return value
    if len(value) == 2 and isinstance(value[0], str):  # as in a list of headers
        return [value[0], masked(value[1], value[0], depth + 1)]
    return [masked(item, "", depth + 1) for item in value]


def masked_args(args: Sequence[Any], parameters: Sequence[str]) -> list[Any]:
    return list(map(masked, args, names_of(parameters)))


def labels_for(likely: list[list[str]], possible: list[list[str]]) -> list[str]:
    """One list for a name that has had several. What is a secret in any of them stays one."""
    every = likely + possible
    if all(parameters == every[0] for parameters in every):
        return every[0]
    labels = []
    for names in islice(zip(*map(names_of, every), strict=False), max(map(len, every)) + 1):
        shown = [*names[: len(likely)], *filter(_is_secret, names)]
        labels.append(" or ".join(dict.fromkeys(filter(None, shown))))
    return labels


def names_of(parameters: Sequence[str]) -> Iterator[str]:
    """For each position, without end. `parameters` may end with one like `*rest`."""
    yield from parameters
    yield from repeat(parameters[-1] if parameters and parameters[-1].startswith("*") else "")
