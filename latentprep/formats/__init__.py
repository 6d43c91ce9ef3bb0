"""Row layouts. Each builds rows from features, checks them, and collates them into batches."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from latentprep.schema.samples import Sample

if TYPE_CHECKING:
    import torch

Row = Mapping[str, Any]  # as it is read from parquet
Tensors = Mapping[str, "torch.Tensor"]
RECIPE_COLUMN = "latentprep_recipe"  # in rows that are not FastVideo's


class Rows(Protocol):
    """Builds and checks a format's rows. It is made from a version's Columns, and so needs no checkpoint."""

    def metadata(self, sample: Sample) -> dict[str, Any]:
        """Gives the columns that follow from the sample alone."""

    def build(self, sample: Sample, features: Tensors) -> dict[str, Any]:
        """Gives the whole row, from the sample's features by slot."""

    def column_of(self, slot: str) -> str:
        """Names the tensor column that a slot's feature goes into."""

    def feature(self, row: Row, slot: str) -> "torch.Tensor":
        """Undoes `build` for one slot. A floating-point tensor keeps the row's dtype."""

    def check(self, row: Row, tensors: Tensors) -> Iterator[str]:
        """Says what is wrong with a row that has no nulls. `tensors` are its own, by column."""

    def check_collator(self, rows: Sequence[Row], features: Sequence[Tensors]) -> Iterator[tuple[int, str]]:
        """Collates rows of one bucket. Gives the position of each that comes out unlike its features, and how."""
