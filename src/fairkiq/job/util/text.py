"""Users' text, made safe for a message, a payload or a terminal."""

import re
import reprlib
from collections.abc import Iterable
from urllib.parse import quote, unquote

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_is_plain = re.compile(r"[A-Za-z0-9_.~-]*").fullmatch

_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = 80
_brief.maxlevel = 3


def show(value: object) -> str:
    """A repr that stays short, whatever the value."""
    try:
        return _brief.repr(value)
    except BaseException:  # an integer with too many digits, or a __repr__ that exits
        return f"<{type(value).__name__}>"


def printable(text: str) -> str:
    """One line that can neither forge a log entry nor drive a terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def escape(text: str) -> str:
    """Percent-encoding keeps any text to one plain word, with no `|` and no `*`."""
    return text if _is_plain(text) else quote(text, safe="")


def unescape(word: str) -> str:
    return unquote(word) if "%" in word else word


def encodable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def message_of(error: BaseException) -> str:
    try:
        return encodable(str(error))
    except BaseException:
        return "<the error's __str__ failed>"


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that names the nearest choice, or nothing if none is near."""
    import difflib

    near = difflib.get_close_matches(word, list(choices), n=1)
    return f" Did you mean {near[0]!r}?" if near else ""
