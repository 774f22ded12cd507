"""Enqueue when a SQLAlchemy session commits."""

from fairkiq.job.util.extras import require

require("sqlalchemy", "fairkiq.contrib.sqlalchemy")

import asyncio
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from sqlalchemy import Connection, event
from sqlalchemy.orm import (
    Session,
    SessionTransaction,
    SessionTransactionOrigin,
    scoped_session,
)
from sqlalchemy.util import await_

from fairkiq.client.on_commit import Action, OnCommit, sessions
from fairkiq.job.errors import ConfigError
from fairkiq.job.logger import log
from fairkiq.job.util import checks

_KEY = "fairkiq"
_locks_rows = re.compile(r"\bFOR (NO KEY )?UPDATE\b", re.IGNORECASE).search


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
    waiting: _Waiting = plain.info[_KEY]
    waiting.has_just_ended &= waiting.blocks > 0
    waiting.blocks += 1
    token = sessions.set((*sessions.get(), waiting))
    try:
        yield
    finally:
        waiting.blocks -= 1
        try:
            sessions.reset(token)
        except ValueError:
            raise ConfigError(
                "on_commit() ended in another context than it began in, and held back no job. In "
                "FastAPI, use it in the view or in an `async def` dependency."
            ) from None


class _Waiting:
    def __init__(self, session: Session, is_async: bool) -> None:
        self._session = session
        self._is_async = is_async
        self._actions: dict[SessionTransaction, list[Action]] = {}
        self._committed: list[Action] = []
        self._onlookers: list[Callable[[bool], None]] = []
        self._rolled_back = False
        self.blocks = 0
        self.has_just_ended = False
        """A transaction, by a commit or a rollback; and has written nothing since."""
        event.listen(session, "after_begin", self._after_begin)
        event.listen(session, "after_commit", self._after_commit)
        event.listen(session, "after_rollback", self._after_rollback)
        event.listen(session, "after_transaction_end", self._after_end)

    def transactions(self) -> list[OnCommit]:
        return [self._add] if self._expects_a_commit() else []

    def when_settled(self, action: Callable[[bool], None]) -> None:
        if any(self._actions.values()):
            self._onlookers.append(action)
        else:
            action(True)

    def _expects_a_commit(self) -> bool:
        session, current = self._session, self._innermost()
        if not self.has_just_ended:
            return bool(self.blocks or current)  # a task can outlive the block
        # Merely reading `order.id` after a commit begins a transaction, which nobody commits.
        if current is None or not current.is_active:
            return False
        is_explicit = current.origin is not SessionTransactionOrigin.AUTOBEGIN
        return bool(is_explicit or session.new or session.dirty or session.deleted)

    def _add(self, action: Action) -> None:
        self._actions.setdefault(self._innermost() or self._session.begin(), []).append(action)

    def _innermost(self) -> SessionTransaction | None:
        return self._session.get_nested_transaction() or self._session.get_transaction()

    def _after_begin(self, session: Session, transaction: object, connection: Connection) -> None:
        if not event.contains(connection, "before_cursor_execute", self._on_statement):
            event.listen(connection, "before_cursor_execute", self._on_statement)

    def _on_statement(self, connection: object, cursor: object, sql: str, *more: object) -> None:
        self.has_just_ended &= sql.lstrip()[:6].lower() == "select" and not _locks_rows(sql)

    def _after_commit(self, session: Session) -> None:
        """A savepoint's release counts as one too."""
        if ending := self._innermost():
            outer = ending.parent
            while outer and outer.parent and not outer.nested:
                outer = outer.parent
            self.has_just_ended = outer is None
            actions = self._actions.pop(ending, [])
            (self._actions.setdefault(outer, []) if outer else self._committed).extend(actions)

    def _after_rollback(self, session: Session) -> None:
        self._rolled_back |= not session.in_nested_transaction()

    def _after_end(self, session: Session, transaction: SessionTransaction) -> None:
        # Not until now, since an error in `after_commit` would leave the session unusable.
        dropped = self._actions.pop(transaction, None)
        if transaction.parent is None:
            if dropped and not (self._rolled_back or sys.exception()):
                log.warning("A session closed with no commit. Its enqueues are dropped.")
            self.has_just_ended |= self._rolled_back
            actions, self._committed, self._rolled_back = self._committed, [], False
            while self._onlookers:
                actions.append(partial(self._onlookers.pop(0), not dropped))
            if actions and self._is_async:  # the rows are in, so a cancel must not stop this
                await_(asyncio.shield(asyncio.to_thread(_do_all, actions)))
            else:
                _do_all(actions)


def _do_all(actions: list[Action]) -> None:
    for action in actions:
        action()
