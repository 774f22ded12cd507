"""Enqueue when a SQLAlchemy session commits."""

from fairkiq.core.extras import require

require("sqlalchemy", "fairkiq.contrib.sqlalchemy")

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy import event
from sqlalchemy.orm import Session, SessionTransaction, scoped_session
from sqlalchemy.util import await_only

from fairkiq.client.deferral import chosen_transaction
from fairkiq.core import checks

_KEY = "fairkiq"


@contextmanager
def on_commit(session: Any) -> Iterator[None]:
    """Enqueues in this block wait for the session, sync or async, to commit.

    A rollback drops them, and so does that of a savepoint in which they were made.
    """
    if isinstance(session, scoped_session) or hasattr(session, "registry"):
        session = session()
    plain = getattr(session, "sync_session", session)
    if not isinstance(plain, Session):
        checks.refuse("What on_commit() waits for", session, "a Session or an AsyncSession")
    if _KEY not in plain.info:
        plain.info[_KEY] = _Waiting(plain, is_async=plain is not session)
    token = chosen_transaction.set(plain.info[_KEY].add)
    try:
        yield
    finally:
        chosen_transaction.reset(token)


class _Waiting:
    def __init__(self, session: Session, is_async: bool) -> None:
        self._session = session
        self._is_async = is_async
        self._actions: dict[SessionTransaction, list[Callable[[], None]]] = {}
        self._committed: list[Callable[[], None]] = []
        event.listen(session, "after_commit", self._after_commit)
        event.listen(session, "after_transaction_end", self._after_end)

    def add(self, action: Callable[[], None]) -> None:
        self._actions.setdefault(self._innermost() or self._session.begin(), []).append(action)

    def _innermost(self) -> SessionTransaction | None:
        return self._session.get_nested_transaction() or self._session.get_transaction()

    def _after_commit(self, session: Session) -> None:
        """A savepoint's release counts as one too."""
        if (ending := self._innermost()) and (actions := self._actions.pop(ending, None)):
            outer = ending.parent
            while outer and outer.parent and not outer.nested:
                outer = outer.parent
            (self._actions.setdefault(outer, []) if outer else self._committed).extend(actions)

    def _after_end(self, session: Session, transaction: SessionTransaction) -> None:
        # Not until now, since an error in `after_commit` would leave the session unusable.
        self._actions.pop(transaction, None)
        if transaction.parent is None:
            actions, self._committed = self._committed, []
            for action in actions:
                await_only(asyncio.to_thread(action)) if self._is_async else action()
