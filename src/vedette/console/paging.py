"""Long lists, a page at a time."""

import math
from collections.abc import Mapping
from typing import NamedTuple, Self

from vedette.errors import UsageError


class Paging(NamedTuple):
    total: int
    page: int  # from 1
    pages: int
    size: int

    @classmethod
    def of(cls, total: int, query: Mapping[str, str], size: int = 50) -> Self:
        """A page beyond the end is the last."""
        pages = max(math.ceil(total / size), 1)
        return cls(total, min(max(integer(query.get("page") or "1"), 1), pages), pages, size)

    @property
    def offset(self) -> int:
        return (self.page - 1) * self.size


def integer(text: str) -> int:
    if not text.isdecimal() or len(text) > 9:
        raise UsageError(f"{text!r} is not a whole number of up to nine digits")
    return int(text)
