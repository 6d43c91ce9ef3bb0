"""Rows in FastVideo's schema: making them from features, and checking them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from latentprep.formats.fastvideo import collator
from latentprep.recipes import get_recipe
from latentprep.recipes.recipe import Row, Tensors
from latentprep.schema.columns import FIRST_FRAME, Columns, TokenShape
from latentprep.schema.samples import Sample
from latentprep.schema.tensors import DTYPES, dtype_name, to_columns


class VideoRows:
    def __init__(self, columns: Columns) -> None:
        self._columns, self._encoders = columns, get_recipe(columns.recipe).encoders

    def metadata(self, sample: Sample) -> dict[str, Any]:
        return {
            "id": sample.id,
            "file_name": sample.file_name,
            "caption": sample.caption,
            "media_type": sample.media_type,
            "width": sample.width,
            "height": sample.height,
            "num_frames": sample.num_frames,
            "duration_sec": sample.num_frames / sample.fps,
            "fps": sample.fps,
        }

    def build(self, sample: Sample, features: Tensors) -> dict[str, Any]:
        row = self.metadata(sample)
        for column, tensor in self._tensors(features).items():
            row |= to_columns(column, tensor)
        return row

    def _tensors(self, features: Tensors) -> dict[str, torch.Tensor]:
        """By column, in the stored dtype."""
        columns, tensors = self._columns, {}
        for spec in self._encoders:
            shape = columns.shapes[spec.column]
            if spec.name not in features and isinstance(shape, TokenShape):
                tensor = torch.empty(0, shape.width)
            else:
                tensor = features[spec.name]
            tensors[spec.column] = tensor.to(DTYPES[columns.stored_dtype(spec.column, dtype_name(tensor.dtype))])
        if FIRST_FRAME in columns.layout:  # a causal VAE gives the first frame alone the same latent
            tensors[FIRST_FRAME] = tensors["vae_latent"][:, :1]
        return tensors

    def check(self, row: Row, tensors: Tensors) -> Iterator[str]:
        columns = self._columns
        if not math.isclose(row["duration_sec"] * row["fps"], row["num_frames"]):
            yield f"duration_sec is {row['duration_sec']}, which is not {row['num_frames']} frames at {row['fps']} fps."
        for spec in self._encoders:
            name, tensor = spec.column, tensors[spec.column]
            has_input = spec.caption_step is None or spec.caption_step.derive(row["caption"]) is not None
            if dtype_name(tensor.dtype) != columns.stored_dtype(name, dtype_name(tensor.dtype)):
                yield f"{name} is {dtype_name(tensor.dtype)}, but the dataset stores {columns.dtype}."
            elif mismatch := columns.shapes[name].mismatch(list(tensor.shape), row):
                yield f"{name} {mismatch}."
            elif has_input != bool(tensor.numel()):
                state, given = ("not empty", "nothing") if tensor.numel() else ("empty", "an input")
                yield f"{name} is {state}, but the caption gives {spec.name} {given}."
        latent = tensors["vae_latent"]
        if FIRST_FRAME in tensors and latent.ndim == 4 and not tensors[FIRST_FRAME].equal(latent[:, :1]):
            yield f"{FIRST_FRAME} is not the first frame of vae_latent."

    def check_collator(self, rows: Sequence[Row], features: Sequence[Tensors]) -> Iterator[tuple[int, str]]:
        batch = collator.collate(rows)
        for position, (row, its_features) in enumerate(zip(rows, features, strict=True)):
            if batch["caption_text"][position] != row["caption"] or batch["info_list"][position]["id"] != row["id"]:
                yield position, "the batch has another sample's id or caption."
            yield from ((position, error) for error in _compare(batch, position, self._tensors(its_features)))


def _compare(batch: Mapping[str, Any], position: int, expected: Tensors) -> Iterator[str]:
    for column, tensor in expected.items():
        if column not in batch:
            yield f"the batch has no {column}."
            continue
        found = batch[column][position]
        if mask_name := collator.MASKS.get(column):
            tokens = len(tensor)
            if batch[mask_name][position].tolist() != [1] * tokens + [0] * (len(found) - tokens):
                yield f"{mask_name} does not mark exactly the encoder's {tokens} tokens."
            if found[tokens:].any():
                yield f"the padding of {column} is not zero."
            found = found[:tokens]
        if not found.equal(tensor):
            yield f"{column} differs from the encoder's output."
