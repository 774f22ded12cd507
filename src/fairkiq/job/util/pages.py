"""One page of a listing."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from fairkiq.job.util import checks

COUNT = 50
MAX_COUNT = 1000


class Page[T](Struct, frozen=True):
    items: list[T]
    cursor: str | None = None
    """Pass it back for the next page. None on the last."""
    total: int | None = None
    """In all pages, where that is known."""

    def __iter__(self) -> Iterator[T]:
        return iter(self.items)

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: int) -> T:
        return self.items[index]


def checked_count(count: int) -> int:
    if checks.count("count", count) > MAX_COUNT:
        checks.refuse("count", count, f"at most {MAX_COUNT:,}")
    return count


def span(cursor: str | None, count: int) -> slice:
    """For a listing whose cursor is a position."""
    if cursor and not (cursor.isascii() and cursor.isdecimal() and len(cursor) < 12):
        checks.refuse("cursor", cursor, "one that this listing has given")
    return slice(start := int(cursor or 0), start + checked_count(count))


def page_at[T](where: slice, items: Sequence[T], total: int) -> Page[T]:
    return Page(list(items), str(where.stop) if where.stop < total else None, total)
