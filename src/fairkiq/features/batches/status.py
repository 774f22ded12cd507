"""How far a batch has come."""

from msgspec import Struct


class BatchStatus(Struct, frozen=True):
    """Each member is counted in one of the five after `total`."""

    total: int
    unrun: int = 0
    """Waiting, or in its first run."""
    retrying: int = 0
    dead: int = 0
    cancelled: int = 0
    succeeded: int = 0
    closed: bool = False
    aborted: bool = False
    """Its block raised, or a job was refused that should have joined it."""
    complete: bool = False
    """It is closed, and every member has run once."""
    description: str = ""
    created_at: float = 0.0

    @property
    def pending(self) -> int:
        return self.unrun + self.retrying

    @property
    def successful(self) -> bool:
        return self.closed and not self.aborted and self.succeeded == self.total
