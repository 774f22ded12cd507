"""The transactions that an enqueue waits for.

Django's TestCase wraps each test in one that never commits. The testing kit sees through it.
"""

from functools import partial
from typing import Any

from django.db import connections

from fairkiq.client.client import Client
from fairkiq.client.deferral import Action, OnCommit


def open_transactions(client: Client) -> list[OnCommit]:
    if not client.sequel:
        return [one.on_commit for one in _in_transaction()]
    commit_within_test()  # so that this enqueue overtakes none
    return [partial(_on_commit_once, one) for one in _in_transaction() if not _only_a_tests(one)]


def commit_within_test() -> None:
    """Carries out what would have committed by now. Django has dropped what was rolled back."""
    for connection in filter(_only_a_tests, _in_transaction()):
        for _, callback, *_ in list(connection.run_on_commit):
            if isinstance(callback, _Once):
                callback()


def _in_transaction() -> list[Any]:
    return [one for one in connections.all(initialized_only=True) if one.in_atomic_block]


def _only_a_tests(connection: Any) -> bool:
    return all(block._from_testcase for block in connection.atomic_blocks)


def _on_commit_once(connection: Any, action: Action) -> None:
    connection.on_commit(_Once(action))


class _Once:
    """A test may also run it, with `captureOnCommitCallbacks`."""

    def __init__(self, action: Action) -> None:
        self._pending = [action]

    def __call__(self) -> None:
        if self._pending:
            self._pending.pop()()
