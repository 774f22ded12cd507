"""The transactions that an enqueue waits for.

Django's TestCase wraps each test in one that never commits. The testing kit sees through it.
"""

from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from django.db import connections

from fairkiq.client.client import Client
from fairkiq.client.on_commit import Action, OnCommit

_passed: WeakKeyDictionary[Any, int] = WeakKeyDictionary()
"""The connections, of any thread, that have had enqueues wait under the testing kit. While one of
those is carried out, the number is how many callbacks came before: they must not run inside it."""


def open_transactions(client: Client) -> list[OnCommit]:
    found = [one for one in connections.all(initialized_only=True) if one.in_atomic_block]
    if not client.inline:
        return [one.on_commit for one in found]
    commit_within_test()  # so that this enqueue overtakes none
    return [partial(_on_commit, one) for one in found if not _is_only_in_a_test(one)]


def commit_within_test() -> None:
    """Carries out what would have committed by now. Django has dropped what was rolled back."""
    for connection in filter(_is_only_in_a_test, list(_passed)):
        for _, callback, *_ in connection.run_on_commit[_passed[connection] :]:
            if isinstance(callback, _Once):
                callback()


def _is_only_in_a_test(connection: Any) -> bool:
    blocks = connection.atomic_blocks
    return bool(blocks) and all(block._from_testcase for block in blocks)


def _on_commit(connection: Any, action: Action) -> None:
    _passed.setdefault(connection, 0)
    connection.on_commit(_Once(connection, action))


class _Once:
    """A test may also run it, with `captureOnCommitCallbacks`."""

    def __init__(self, connection: Any, action: Action) -> None:
        self._connection = connection
        self._pending = [action]

    def __call__(self) -> None:
        if self._pending:
            connection = self._connection
            before, _passed[connection] = _passed[connection], len(connection.run_on_commit)
            try:
                self._pending.pop()()
            finally:
                _passed[connection] = before
