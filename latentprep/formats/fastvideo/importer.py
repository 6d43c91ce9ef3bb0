"""Rows of existing FastVideo parquet, taken over without their videos."""

import hashlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch

from latentprep.formats.fastvideo import STORED_MASK
from latentprep.formats.fastvideo.foreign import column_problems
from latentprep.schema.columns import Columns, LatentShape, tensor_names
from latentprep.schema.errors import DataError, Rejected
from latentprep.schema.hashing import digest
from latentprep.schema.samples import IMPORTED, Notice, Sample
from latentprep.schema.tensors import dtype_name, from_columns, to_bytes
from latentprep.sources.listing import ImportedRows
from latentprep.store.features import FEATURE_FORMAT
from latentprep.store.shards import RowFile


class Importer:
    """`encoders` maps each imported column to its encoder's name. `keep` is given each tensor and its feature name."""

    def __init__(
        self, columns: Columns, encoders: Mapping[str, str], fps: float, keep: Callable[[str, torch.Tensor], None]
    ) -> None:
        self._columns, self._encoders, self._fps, self._keep = columns, encoders, fps, keep

    def read(self, path: Path, name: str) -> ImportedRows:
        """Raises DataError if the file as a whole cannot be used: nobody could say how many rows would be lost."""
        found, corrected, narrow = ImportedRows(), 0, 0
        with RowFile(path) as file:
            if problem := next(column_problems(file.schema), None):
                raise DataError(f"it is not FastVideo parquet: {problem}")
            extra = [column for column in tensor_names(file.schema.names) if column not in self._columns.layout]
            if STORED_MASK in extra:
                raise DataError("its text embeddings are padded and masked. Only unpadded ones can be imported.")
            for number, row in enumerate(file):
                identity = row["id"] or f"{name}#{number}"
                try:
                    sample = self._sample(identity, row)
                except Rejected as rejected:
                    detail = f"In {name}, {rejected.detail}"
                    found.rejections.append(Notice(identity, row["file_name"] or name, rejected.reason, detail))
                    continue
                found.samples.append(sample)
                corrected += any(row[key] != getattr(sample, key) for key in ("width", "height", "num_frames"))
                narrow += any("16" in str(row[f"{column}_dtype"]) for column in self._encoders)
        if narrow:
            found.warn(name, "16_bit", f"{narrow} rows keep their 16-bit tensors, which FastVideo 0.2.1 misreads.")
        if corrected:
            found.warn(name, "size_corrected", f"{corrected} rows state a wrong size. Their latents' was used.")
        if extra:
            found.warn(name, "columns_left_out", f"The recipe has no place for {', '.join(extra)}.")
        return found

    def _sample(self, identity: str, row: Mapping[str, Any]) -> Sample:
        if row["caption"] is None:
            raise Rejected("no_caption", "its caption is null.")
        tensors = {column: _tensor(column, row) for column in self._encoders}
        latent, rule = tensors["vae_latent"], self._columns.shapes["vae_latent"]
        assert isinstance(rule, LatentShape)
        if latent.ndim != 4 or len(latent) != rule.channels:
            made = f"[{rule.channels}, frames, height, width]"
            raise Rejected(
                "wrong_model", f"vae_latent has shape {list(latent.shape)}, but the checkpoint makes {made}."
            )
        # Older writers swap width and height and count latent frames, so only the shape is believed.
        size = rule.pixels_of(list(latent.shape))
        for column, tensor in tensors.items():
            if mismatch := self._columns.shapes[column].mismatch(list(tensor.shape), size):
                raise Rejected("wrong_model", f"{column} {mismatch}.")

        features = {self._encoders[column]: _feature_name(tensor) for column, tensor in tensors.items()}
        for column, tensor in tensors.items():
            self._keep(features[self._encoders[column]], tensor)
        return Sample(
            identity,
            row["file_name"] or identity,
            row["caption"],
            media_type=row["media_type"] or "video",
            width=size["width"],
            height=size["height"],
            num_frames=size["num_frames"],
            fps=row["fps"] if row["fps"] and 0 < row["fps"] < float("inf") else self._fps,
            features=features,
        )


def _tensor(column: str, row: Mapping[str, Any]) -> torch.Tensor:
    try:
        tensor = from_columns(column, row)
    except DataError as error:
        raise Rejected("bad_tensor", str(error)) from error
    if tensor is None or not tensor.numel() or not tensor.is_floating_point():
        raise Rejected("bad_tensor", f"{column} is null, empty or not floating point.")
    if not tensor.isfinite().all():
        raise Rejected("not_finite", f"{column} holds NaN or infinity.")
    return tensor


def _feature_name(tensor: torch.Tensor) -> str:
    """Names an imported tensor by its bytes, and not under an encoder's fingerprint: nothing says what made it."""
    content = hashlib.sha256(to_bytes(tensor)).hexdigest()
    return f"{IMPORTED}/{digest(FEATURE_FORMAT, dtype_name(tensor.dtype), list(tensor.shape), content)}"
