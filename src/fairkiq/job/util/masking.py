"""Keeps what looks like a secret off the screen."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import islice, product, repeat
from typing import Any
from urllib.parse import quote, quote_plus, unquote

MASK = "********"
MAX_SECRETS = 500  # to look for in one job's texts. With more, each text is masked whole
SHORT = 8  # a secret with fewer characters recurs only as a word of its own

_SECRET = re.compile(
    r"passw|passphrase|passcode|secret|token(?!i[sz])|credential|authoriz|cookie|session|signature"
    r"|bearer|(api|private|access|signing|encryption|license)[ _-]?key|card[ _-]?n"
    r"|(?<![a-z])(pass|pwd|pin|otp|jwt|ssn|cv[cv]|auth|dsn)(?![a-z])",
    re.IGNORECASE,
)
_AMOUNT = re.compile(
    r"(?<![a-z])(tokens|max|min|num|count|total|limit|budget|used|usage|size|length|ttl|timeout"
    r"|seconds|expires|expiry|attempts|retries)(?![a-z])",
    re.IGNORECASE,
)
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
_URL_ONLY = {"key", "sig", "code"}  # too common to be secrets anywhere else
_IN_PROSE = re.compile(r"(token|session|signature|credential|authorization|auth|pass|pin)s?")
"""After these, a colon starts no secret: "Invalid token: expired"."""

# Each takes time in proportion to the text, whatever that holds.
_IN_TEXT = [
    re.compile(r"://[^\s/?#:]{0,200}+:(?P<value>[^\s/?#]{1,500})@"),
    re.compile(r"://[^\s/?#:@[]{0,200}+:(?!\d{1,5}[/?#])(?P<value>[^\s@]{1,500}+)@"),
    re.compile(r"\bCookie: *(?P<value>[^\n\"']++)", re.IGNORECASE),
    re.compile(r"(?:https?|wss?)://(?P<value>[^\s/?#:@]{1,500}+)@(?![^\s/?#]{0,500}@)"),
    re.compile(r"\b[Bb]earer +(?P<value>[\w.~+/=-]++)"),
    re.compile(r"\bAuthorization\W{1,5}(?:Basic|Token) +(?P<value>[\w.~+/=-]++)", re.IGNORECASE),
]
_NAME = re.compile(
    r"""(?<![\w.-])(?P<name>[\w.-]{1,100}+)
    (?: \]?=                                         # name=, user[name]=
      | (?:\\?["']\]?)?\ ?[:=]\ ?(?=b?\\?["'])       # "name": "...", name = '...'
      | (?P<colon>:\ ) )                             # as in a header""",
    re.VERBOSE,
)
_QUOTED = re.compile(r"""b?(?P<quote>\\?["'])(?P<value>(?:(?!(?P=quote))\\?.)*+)""", re.DOTALL)
_BARE = re.compile(r"""(?P<value>[^\s&#;,"')]++)""")
_BARE_IN_URL = re.compile(r"""(?P<value>[^\s&#"')]++)""")
_ELLIPSIS = re.compile(r"(\.\.\.|…)")


def _is_secret(name: str, is_number: bool = False) -> bool:
    """`max_tokens=500` is none. A parameter may have had several names; see `labels_for`."""
    spellings = (f"{one} {_HUMP.sub('_', one)}" for one in name.split(" or "))
    return any(_SECRET.search(one) and not (is_number and _AMOUNT.search(one)) for one in spellings)


class Masker:
    """For one job. It remembers what it has masked, since an error often repeats that."""

    def __init__(self) -> None:
        self._secrets: set[str] = set()

    def arguments(self, args: Sequence[Any], parameters: Sequence[str]) -> list[Any]:
        return list(map(self.value, args, names_of(parameters)))

    def value(self, value: Any, name: str = "", depth: int = 0) -> Any:
        if value is None or isinstance(value, bool):
            return value
        if depth > 100 or (name and _is_secret(name, _is_numeric(value))):
            self._remember(value)
            return MASK
        if isinstance(value, dict):
            return {
                self.value(key): self.value(item, str(key), depth + 1)
                for key, item in value.items()
            }
        if not isinstance(value, list):
            return self._in_text(value) if isinstance(value, str) else value
        names = ["", *(_as_name(item, is_pair=len(value) == 2) for item in value)]
        return [self.value(item, key, depth + 1) for item, key in zip(value, names, strict=False)]

    def text(self, text: str) -> str:
        """Call it once the arguments have been through."""
        if len(self._secrets) > MAX_SECRETS:
            return MASK
        spellings = {form for secret in self._secrets for form in _spellings(secret)}
        for form in sorted(filter(text.__contains__, spellings), key=len, reverse=True):
            if len(form) < SHORT:
                text = re.sub(rf"(?<![^\W_]){re.escape(form)}(?![^\W_])", MASK, text)
            else:
                text = text.replace(form, MASK)
        return self._in_text(self._around_ellipses(text))

    def _around_ellipses(self, text: str) -> str:
        """An error often shortens a long value, and shows only its start and its end."""
        parts = _ELLIPSIS.split(text, maxsplit=20)
        for at, secret in product(range(1, len(parts), 2), self._secrets):
            before, after = parts[at - 1], parts[at + 1]
            if (start := before.rfind(secret[:4])) >= 0 and secret.startswith(before[start:]):
                parts[at - 1] = before[:start] + MASK
            if (end := after.find(secret[-4:]) + 4) >= 4 and secret.endswith(after[:end]):
                parts[at + 1] = MASK + after[end:]
        return "".join(parts)

    def _in_text(self, text: str) -> str:
        """A URL's password, a bearer token, and a secret that follows its name."""
        spans = [found.span("value") for pattern in _IN_TEXT for found in pattern.finditer(text)]
        end = 0
        for found in _NAME.finditer(text):
            name, in_url = found["name"], text[found.start() - 1 : found.start()] in ("?", "&")
            is_in_url_only = in_url and name.lower() in _URL_ONLY
            if found.start() < end or not (is_in_url_only or _is_secret(name)):
                continue
            if found["colon"] and _IN_PROSE.fullmatch(name.lower()):
                continue
            bare = _BARE_IN_URL if in_url else _BARE
            value = _QUOTED.match(text, found.end()) or bare.match(text, found.end())
            if value and (is_in_url_only or _is_secret(name, value[0].isdecimal())):
                end = value.end()
                spans.append(value.span("value"))
        parts, end = [], 0
        for start, stop in sorted(spans):
            self._remember(text[start:stop], look_inside=False)
            if start >= end:
                parts += [text[end:start], MASK]
            end = max(end, stop)
        return "".join([*parts, text[end:]])

    def _remember(self, value: Any, look_inside: bool = True) -> None:
        pending = [value]
        while pending and len(self._secrets) <= MAX_SECRETS:
            if isinstance(item := pending.pop(), dict | list):
                pending += item.values() if isinstance(item, dict) else item
            elif item not in (None, "", MASK) and not (_is_numeric(item) and abs(item) < 100):
                self._secrets.add(str(item))
                if look_inside:  # for the token in "Bearer <token>"
                    self._in_text(str(item))


def _is_numeric(value: Any) -> bool:
    return all(isinstance(one, int | float) for one in (value if type(value) is list else [value]))


def _as_name(item: Any, is_pair: bool) -> str:
    """An item of a list may name the next: a header's pair, or a command's flag."""
    names_next = isinstance(item, str) and (is_pair or (item.startswith("-") and "=" not in item))
    return item[:100] if names_next and "/" not in item else ""


def _spellings(secret: str) -> set[str]:
    """As a message may show it."""
    quoted = (repr(secret), ascii(secret), json.dumps(secret), repr(secret.encode())[1:])
    in_urls = (quote(secret, safe=""), quote_plus(secret), unquote(secret))
    return {secret, *(form[1:-1] for form in quoted), *in_urls}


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
