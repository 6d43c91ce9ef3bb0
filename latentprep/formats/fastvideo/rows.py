"""Rows in FastVideo's schema: making them from features, and checking them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from latentprep.encoders.spec import EncoderSpec
from latentprep.formats import Row, Tensors
from latentprep.formats.fastvideo import FIRST_FRAME, collator
from latentprep.schema.columns import Columns, TokenShape
from latentprep.schema.samples import Sample
from latentprep.schema.tensors import DTYPES, dtype_name, tensor_in, to_columns


class VideoRows:
    def __init__(self, columns: Columns, encoders: Sequence[EncoderSpec]) -> None:
        self._columns, self._outputs = columns, [output for spec in encoders for output in spec.outputs]
        self._slots = [(spec, slot, output) for spec in encoders for slot, output in spec.slots(spec.name).items()]
        self._latent = self._outputs[0].column
        # A causal VAE gives the first frame alone the same latent, so that column may need no encoder.
        self._repeats_first_frame = FIRST_FRAME in columns.layout and FIRST_FRAME not in columns.shapes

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
        } | self._columns.kept_values(sample.kept)

    def build(self, sample: Sample, features: Tensors) -> dict[str, Any]:
        row = self.metadata(sample)
        for column, tensor in self._tensors(features).items():
            row |= to_columns(column, tensor)
        return row

    def column_of(self, slot: str) -> str:
        return next(output.column for _, its_slot, output in self._slots if its_slot == slot)

    def feature(self, row: Row, slot: str) -> torch.Tensor:
        return tensor_in(self.column_of(slot), row)

    def _tensors(self, features: Tensors) -> dict[str, torch.Tensor]:
        """Gives the row's tensors by column, in the stored dtype. A text that had no input has no tokens."""
        columns, tensors = self._columns, {}
        for _, slot, output in self._slots:
            shape = columns.shapes[output.column]
            is_absent = slot not in features
            tensor = torch.empty(0, *shape.token) if is_absent and isinstance(shape, TokenShape) else features[slot]
            tensors[output.column] = tensor.to(DTYPES[columns.stored_dtype(output.column, dtype_name(tensor.dtype))])
        if self._repeats_first_frame:
            tensors[FIRST_FRAME] = tensors[self._latent][:, :1]
        return tensors

    def check(self, row: Row, tensors: Tensors) -> Iterator[str]:
        columns = self._columns
        if not math.isclose(row["duration_sec"] * row["fps"], row["num_frames"]):
            yield f"duration_sec is {row['duration_sec']}, which is not {row['num_frames']} frames at {row['fps']} fps."
        for spec, _, output in self._slots:
            name, tensor = output.column, tensors[output.column]
            has_input = spec.caption_step is None or spec.caption_step.derive(row["caption"]) is not None
            if dtype_name(tensor.dtype) != columns.stored_dtype(name, dtype_name(tensor.dtype)):
                yield f"{name} is {dtype_name(tensor.dtype)}, but the dataset stores {columns.dtype}."
            elif mismatch := columns.shapes[name].mismatch(list(tensor.shape), row):
                yield f"{name} {mismatch}."
            elif has_input != bool(tensor.numel()):
                state, given = ("not empty", "nothing") if tensor.numel() else ("empty", "an input")
                yield f"{name} is {state}, but the caption gives {spec.name} {given}."
        latent = tensors[self._latent]
        if self._repeats_first_frame and latent.ndim == 4 and not tensors[FIRST_FRAME].equal(latent[:, :1]):
            yield f"{FIRST_FRAME} is not the first frame of {self._latent}."

    def check_collator(self, rows: Sequence[Row], features: Sequence[Tensors]) -> Iterator[tuple[int, str]]:
        batch = collator.collate(rows, self._outputs)
        masks = {output.column: output.mask for output in self._outputs}
        for position, (row, its_features) in enumerate(zip(rows, features, strict=True)):
            if batch["caption_text"][position] != row["caption"] or batch["info_list"][position]["id"] != row["id"]:
                yield position, "the batch has another sample's id or caption."
            errors = _compare(batch, position, self._tensors(its_features), masks)
            yield from ((position, error) for error in errors)


def _compare(
    batch: Mapping[str, Any], position: int, expected: Tensors, masks: Mapping[str, str | None]
) -> Iterator[str]:
    for column, tensor in expected.items():
        if column not in batch:
            yield f"the batch has no {column}."
            continue
        found = batch[column][position]
        if mask_name := masks.get(column):
            tokens = len(tensor)
            if batch[mask_name][position].tolist() != [1] * tokens + [0] * (len(found) - tokens):
                yield f"{mask_name} does not mark exactly the encoder's {tokens} tokens."
            if found[tokens:].any():
                yield f"the padding of {column} is not zero."
            found = found[:tokens]
        if not found.equal(tensor):
            yield f"{column} differs from the encoder's output."
