"""Making rows from features, and checking them."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch

from latentprep.encoders.hunyuan_image_3.sizes import CELL
from latentprep.encoders.hunyuan_image_3.template import KINDS
from latentprep.encoders.spec import EncoderSpec
from latentprep.formats import RECIPE_COLUMN, Row, Tensors
from latentprep.formats.hunyuan_image_3 import collator
from latentprep.formats.hunyuan_image_3.batch import INDEXES, MASKS, Batch
from latentprep.formats.hunyuan_image_3.schema import CONSTANTS, IMAGES, SPAN_COLUMNS, Span, of_kind, spans_of
from latentprep.formats.hunyuan_image_3.tasks import line_of
from latentprep.schema.columns import Columns
from latentprep.schema.errors import DataError
from latentprep.schema.samples import Sample, encoder_of
from latentprep.schema.tensors import DTYPES, tensor_in, to_columns

_PATCH = 3 * CELL**2
# Whether a task has condition images, and whether it has a target.
_TASKS = {"t2t": [(0, 0)], "i2t": [(1, 0)], "t2i": [(0, 1)], "t2ti": [(0, 0), (0, 1)], "it2i": [(1, 1)]}


class ImageRows:
    def __init__(self, columns: Columns, encoders: Sequence[EncoderSpec]) -> None:
        self._recipe, self._constants, self._dtype = columns.recipe, columns.constants, DTYPES[columns.dtype]
        self._channels, self._kept_values = int(columns.constants["channels"]), columns.kept_values

    def metadata(self, sample: Sample) -> dict[str, Any]:
        line = line_of(sample)
        return (
            {
                "id": sample.id,
                RECIPE_COLUMN: self._recipe,
                "task": line.task,
                "file_name": sample.file_name,
                "caption": sample.caption,
                "cond_images": line.cond_images,
                "width": sample.width,
                "height": sample.height,
            }
            | {name: self._constants[name] for name in CONSTANTS}
            | self._kept_values(sample.kept)
        )

    def build(self, sample: Sample, features: Tensors) -> dict[str, Any]:
        """Condition images differ in size, so their cells are stored one after another."""
        posteriors, patches = _conditions(features, "vae"), _conditions(features, "vit")
        grids = {
            "cond_vae": iter(posterior.shape[2:] for posterior in posteriors),
            "cond_vit": iter(each.shape[:2] for each in patches),
            "gen_image": iter([(sample.height // CELL, sample.width // CELL)]),
        }
        spans = [
            Span(kind, *ends, *next(grids.get(kind, iter(())), ())) for kind, *ends in _runs(features["tokens"][1])
        ]
        cells = [torch.empty(2, self._channels, 0), *(posterior.flatten(2).float() for posterior in posteriors)]
        tensors = {
            "input_ids": features["tokens"][0],
            "posterior": features.get("vae", torch.empty(2, self._channels, 0, 0)).to(self._dtype),
            "cond_posteriors": torch.cat(cells, dim=2).to(self._dtype),
            "cond_patches": torch.cat([torch.empty(0, _PATCH, dtype=torch.uint8), *(p.flatten(0, 1) for p in patches)]),
        }
        row = self.metadata(sample) | {name: [span[n] for span in spans] for n, name in enumerate(SPAN_COLUMNS)}
        for column, tensor in tensors.items():
            row |= to_columns(column, tensor)
        return row

    def column_of(self, slot: str) -> str:
        if slot == encoder_of(slot):
            return {"tokens": "input_ids", "vae": "posterior"}[slot]
        return {"vae": "cond_posteriors", "vit": "cond_patches"}[encoder_of(slot)]

    def feature(self, row: Row, slot: str) -> torch.Tensor:
        stored = tensor_in(self.column_of(slot), row)
        if slot == "vae":
            return stored
        spans = spans_of(row, row["input_ids_shape"][0])
        if slot == "tokens":
            kinds = torch.zeros_like(stored)
            for span in spans:
                kinds[span.start : span.stop] = KINDS.index(span.kind)
            return torch.stack([stored, kinds])
        encoder, _, number = slot.partition(".")
        grids = [(span.height, span.width) for span in of_kind(spans, f"cond_{encoder}")]
        axis = 2 if encoder == "vae" else 0  # along which the images' cells follow each other
        cells = stored.split([height * width for height, width in grids], axis)[int(number)]
        return torch.unflatten(cells, axis, grids[int(number)])

    def check(self, row: Row, tensors: Tensors) -> Iterator[str]:
        ids = tensors["input_ids"]
        try:
            spans = spans_of(row, ids.numel())
        except DataError as error:
            yield str(error)
            return
        yield from (f"{name} is not the dataset's." for name in CONSTANTS if row[name] != self._constants[name])
        yield from self._check_spans(row, spans, ids.flatten())
        cells = {kind: sum(span.height * span.width for span in of_kind(spans, kind)) for kind in IMAGES}
        grid = [row["height"] // CELL, row["width"] // CELL] if tensors["posterior"].numel() else [0, 0]
        expected = {
            "input_ids": ([ids.numel()], torch.int32),
            "posterior": ([2, self._channels, *grid], self._dtype),
            "cond_posteriors": ([2, self._channels, cells["cond_vae"]], self._dtype),
            "cond_patches": ([cells["cond_vit"], _PATCH], torch.uint8),
        }
        for name, (shape, dtype) in expected.items():
            if (list(tensors[name].shape), tensors[name].dtype) != (shape, dtype):
                yield f"{name} is {list(tensors[name].shape)} in {tensors[name].dtype}, not {shape} in {dtype}."

    def _check_spans(self, row: Row, spans: list[Span], ids: torch.Tensor) -> Iterator[str]:
        conditions, draws, constants = len(row["cond_images"]), bool(row["width"]), self._constants
        if (bool(conditions), draws) not in _TASKS.get(row["task"], ()):
            yield f"{row['task']!r} cannot have {conditions} condition images and {'a' if draws else 'no'} target."
        target = ["gen_timestep", *(marker for marker in ("guidance", "timestep_r") if constants[marker]), "gen_image"]
        due = ["cond_timestep", "cond_vae", "cond_vit"] * conditions + target * draws
        if (found := [span.kind for span in spans if span.kind != "cfg"]) != due:
            yield f"its spans are {found}, but its images need {due}."
        for kind, start, stop, height, width in spans:
            token = "img" if kind in IMAGES else "timestep" if kind.endswith("_timestep") else None
            if token and (ids[start:stop] != int(constants[f"{token}_id"])).any():
                yield f"its {kind} span [{start}, {stop}) holds other tokens than <{token}>."
            if kind == "cond_vit" and stop - start != constants["vit_slots"]:
                yield f"its cond_vit span has {stop - start} tokens, not {constants['vit_slots']}."
            if kind == "gen_image" and (width * CELL, height * CELL) != (row["width"], row["height"]):
                yield f"its target's grid is {height}x{width}, but its size is {row['width']}x{row['height']}."

    def check_collator(self, rows: Sequence[Row], features: Sequence[Tensors]) -> Iterator[tuple[int, str]]:
        for first in range(0, len(rows), 2):  # in pairs, since a mask can take 500 MB
            pair = rows[first : first + 2]
            batch = collator.collate(pair, (), cfg_factor=2, posterior="mean")
            try:
                batch.check()
            except DataError as error:
                yield first, str(error)
                continue
            for position, row in enumerate(pair):
                wrong = self._unlike(batch, position, row, features[first + position])
                yield from ((first + position, f"{name} differs from what the encoders gave.") for name in wrong)

    def _unlike(self, batch: Batch, position: int, row: Row, features: Tensors) -> Iterator[str]:
        """Names the batch's fields that are wrong for a row. They are held to its features, and not to its spans."""
        ids, kinds = features["tokens"].long()
        length, both = len(ids), [position, batch.size + position]

        def marks(*names: str) -> torch.Tensor:
            return torch.isin(kinds, torch.tensor([KINDS.index(name) for name in names]))

        def latent(posterior: torch.Tensor) -> torch.Tensor:
            return posterior[0].to(self._dtype).float() * float(row["scaling_factor"])

        def differ(found: Sequence[torch.Tensor], due: Sequence[torch.Tensor]) -> bool:
            return len(found) != len(due) or not all(map(torch.equal, found, due))

        padding = ids.new_full([batch["input_ids"].shape[1] - length], row["pad_id"])
        unconditional = ids.masked_fill(marks("cfg"), row["cfg_id"])
        due = {"input_ids": [torch.cat([each, padding]) for each in (ids, unconditional)]}
        due["real_pos"] = [torch.tensor([length])] * 2
        for kind, name in MASKS.items():
            due[name] = [torch.cat([marks(kind), torch.zeros_like(padding).bool()])] * 2 * bool(marks(kind).any())
        for kind, name in INDEXES.items():
            due[name] = [marks(kind).nonzero().flatten()] * 2 * bool(marks(kind).any())
        yield from (name for name in due if differ([] if batch[name] is None else batch[name][both], due[name]))
        if batch["attention_mask"][both, 0, :length, length:].any():
            yield "attention_mask"
        if batch["info_list"][position]["id"] != row["id"]:
            yield "info_list"
        if "vae" in features and not batch["latents"][position].equal(latent(features["vae"])):
            yield "latents"
        if patches := _conditions(features, "vit"):
            if differ(batch["cond_vae"]["latents"][position], [*map(latent, _conditions(features, "vae"))]):
                yield "cond_vae"
            vit = {name: field[position] for name, field in batch["cond_vit"].items()}
            pixels = ((vit["embeds"][vit["attn_mask"].bool()] + 1) * 127.5).round().byte()
            grids = [list(each.shape[:2]) for each in patches]
            cells = torch.cat([each.flatten(0, 1) for each in patches])
            if vit["spatial_shapes"].tolist() != grids or not pixels.equal(cells):
                yield "cond_vit"


def _conditions(features: Tensors, encoder: str) -> list[torch.Tensor]:
    count = sum(encoder_of(slot) == encoder != slot for slot in features)
    return [features[f"{encoder}.{number}"] for number in range(count)]


def _runs(kinds: torch.Tensor) -> Iterator[tuple[str, int, int]]:
    """The kind, start and stop of each run of tokens that are more than fixed text."""
    found, counts = kinds.unique_consecutive(return_counts=True)
    for kind, count, stop in zip(found.tolist(), counts.tolist(), counts.cumsum(0).tolist(), strict=True):
        if kind:
            yield KINDS[kind], stop - count, stop
