"""One page of a long list."""

import math
from dataclasses import dataclass

from fastapi import HTTPException


@dataclass(frozen=True)
class Paging:
    number: int
    total: int  # items in the whole list
    per_page: int

    def __post_init__(self) -> None:
        if self.number > self.pages:
            raise HTTPException(404, f"That list ends at page {self.pages:,}.")

    @property
    def pages(self) -> int:
        return max(math.ceil(self.total / self.per_page), 1)

    @property
    def start(self) -> int:
        return (self.number - 1) * self.per_page

    @property
    def stop(self) -> int:
        return min(self.number * self.per_page, self.total)
