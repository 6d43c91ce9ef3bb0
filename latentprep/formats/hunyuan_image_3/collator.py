"""Collates HunyuanImage-3's rows of one bucket into a Batch."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from latentprep.encoders.spec import Output
from latentprep.formats import Row
from latentprep.formats.hunyuan_image_3.attention import attention_mask, gen_spans, joint_spans, positions, rope
from latentprep.formats.hunyuan_image_3.batch import INDEXES, MASKS, SHARED, Batch
from latentprep.formats.hunyuan_image_3.schema import CONSTANTS, LAYOUT, Span, of_kind, spans_of
from latentprep.schema.errors import DataError, SettingsError
from latentprep.schema.hashing import digest
from latentprep.schema.tensors import from_columns

_INFO = ("id", "task", "file_name", "caption", "width", "height")


class _Sample(NamedTuple):
    row: Row
    ids: Tensor
    spans: list[Span]
    target: Tensor | None  # [2, C, h, w], as is each of the conditions
    conditions: list[Tensor]
    patches: list[Tensor]  # uint8 [h * w, 768]


def collate(
    rows: Sequence[Row],
    outputs: Sequence[Output],
    *,
    cfg_factor: int = 1,
    kv_cache: bool = False,
    posterior: Literal["sample", "mean"] = "sample",
    seed: int = 0,
    epoch: int = 0,
) -> Batch:
    """`cfg_factor` rows for each sample: all conditional ones first, and then each block of unconditional ones.

    Latents are scaled. They are drawn from the posterior, as the model's own code does, with noise that `seed`,
    `epoch` and the row's id decide. `outputs` are not consulted, since this format belongs to one model.
    """
    samples = [_read(row) for row in rows]
    shared = _shared(samples) | {"cfg_factor": cfg_factor}
    batch = Batch({SHARED: shared} | _sequences(samples, shared))
    drawn = [_latents(sample, None if posterior == "mean" else (seed, epoch)) for sample in samples]
    count = shared["cond_images"]
    batch["latents"] = torch.stack([latents[-1] for latents in drawn]) if samples[0].target is not None else None
    batch["cond_vae"] = {"latents": [latents[:count] for latents in drawn]} if count else None
    batch["cond_timestep"] = torch.zeros(len(samples), count) if count else None
    batch["cond_vit"] = _vit_inputs(samples) if count else None
    if kv_cache:
        batch["kv_cache"] = {
            "lengths": torch.tensor([len(sample.ids) for sample in samples]),
            "joint_spans": _as_tensor([joint_spans(sample.spans) for sample in samples]),
            "gen_spans": _as_tensor([gen_spans(sample.spans) for sample in samples]),
        }
    batch["info_list"] = [_info(row) for row in rows]
    batch["caption_text"] = [row["caption"] for row in rows]
    return batch


def check_options(cfg_factor: int = 1, posterior: str = "sample", **_: Any) -> None:
    if type(cfg_factor) is not int or cfg_factor not in (1, 2, 3):
        raise SettingsError(f"cfg_factor must be 1, 2 or 3, not {cfg_factor!r}.")
    if posterior not in ("sample", "mean"):
        raise SettingsError(f"posterior must be 'sample' or 'mean', not {posterior!r}.")


def _read(row: Row) -> _Sample:
    ids, target, cells, patches = (
        from_columns(name, row) for name in ("input_ids", "posterior", "cond_posteriors", "cond_patches")
    )
    try:
        if ids is None or target is None or cells is None or patches is None:
            raise DataError("one of its tensors is null.")
        spans = spans_of(row, len(ids))
        vae, vit = ([(span.height, span.width) for span in of_kind(spans, kind)] for kind in ("cond_vae", "cond_vit"))
        vae_cells, vit_cells = ([height * width for height, width in grids] for grids in (vae, vit))
        counts = {len(vae), len(vit), len(of_kind(spans, "cond_timestep")), len(row["cond_images"])}
        if len(counts) > 1 or (sum(vae_cells), sum(vit_cells)) != (cells.shape[-1], len(patches)):
            raise DataError("its condition images do not fit their spans.")
        if target.numel() and [target.shape[2:]] != [(s.height, s.width) for s in of_kind(spans, "gen_image")]:
            raise DataError("its target does not fit its span.")
    except DataError as error:
        raise DataError(f"row {row['id']!r}: {error}") from None
    conditions = [part.unflatten(2, grid) for part, grid in zip(cells.split(vae_cells, 2), vae, strict=True)]
    return _Sample(row, ids, spans, target if target.numel() else None, conditions, list(patches.split(vit_cells)))


def _shared(samples: Sequence[_Sample]) -> dict[str, Any]:
    """Gives what all samples must share. The model takes one number of condition images and one size in a batch."""

    def facts(sample: _Sample) -> dict[str, Any]:
        row = sample.row
        sizes = {"cond_images": len(sample.conditions), "width": row["width"], "height": row["height"]}
        kinds = sorted({span.kind for span in sample.spans} - {"cfg"})
        slots = [span.stop - span.start for span in of_kind(sample.spans, "cond_vit")]
        form = {"a target image": sample.target is not None, "spans": kinds, "ViT slots": slots}
        return sizes | {name: row[name] for name in CONSTANTS} | form

    first, *others = map(facts, samples)
    for sample, found in zip(samples[1:], others, strict=True):
        if name := next((name for name in first if found[name] != first[name]), None):
            ids = f"Rows {samples[0].row['id']!r} and {sample.row['id']!r}"
            raise DataError(
                f"{ids} differ in {name}: {first[name]} and {found[name]}. Take each batch from one bucket."
            )
    return {name: first[name] for name in ("cond_images", "width", "height", *CONSTANTS)}


def _sequences(samples: Sequence[_Sample], shared: dict[str, Any]) -> dict[str, Any]:
    """The fields that have an entry for each row."""
    blocks, length = shared["cfg_factor"], max(len(sample.ids) for sample in samples)
    layouts = [sample.spans for sample in samples] * blocks

    def marked(kind: str) -> Tensor:
        mask = torch.zeros(len(layouts), length, dtype=torch.bool)
        for row, spans in zip(mask, layouts, strict=True):
            for span in of_kind(spans, kind):
                row[span.start : span.stop] = True
        return mask

    ids = torch.full([len(layouts), length], int(shared["pad_id"]))
    for row, sample in zip(ids, list(samples) * blocks, strict=True):
        row[: len(sample.ids)] = sample.ids
    ids[len(samples) :].masked_fill_(marked("cfg")[len(samples) :], int(shared["cfg_id"]))
    tables = [rope(positions(sample.spans, length), shared["rope_dim"], shared["rope_theta"]) for sample in samples]
    return {
        "input_ids": ids,
        "attention_mask": attention_mask(layouts, length),
        "position_ids": torch.arange(length).repeat(len(layouts), 1),
        "rope_cache": torch.stack(tables * blocks),
        "real_pos": torch.tensor([[len(sample.ids)] for sample in samples] * blocks),
        **{name: marked(kind) if of_kind(layouts[0], kind) else None for kind, name in MASKS.items()},
        **{
            name: _as_tensor([[span.start for span in of_kind(spans, kind)] for spans in layouts])
            for kind, name in INDEXES.items()
        },
    }


def _as_tensor(entries: Sequence[Sequence[Any]]) -> Tensor | None:
    return torch.tensor(entries) if entries[0] else None


def _latents(sample: _Sample, noise_from: tuple[int, int] | None) -> list[Tensor]:
    """Gives the scaled latents of a sample's condition images, and then of its target."""
    key = digest("posterior", *map(int, noise_from or ()), str(sample.row["id"]))
    generator, latents = torch.Generator().manual_seed(int(key[:15], 16)), []
    for posterior in [*sample.conditions, *([] if sample.target is None else [sample.target])]:
        latent, logvar = posterior.float()
        if noise_from:
            latent = latent + (logvar / 2).exp() * torch.randn(latent.shape, generator=generator)
        latents.append(latent * sample.row["scaling_factor"])
    return latents


def _vit_inputs(samples: Sequence[_Sample]) -> dict[str, Tensor]:
    """What SigLIP2's processor gives, for each sample and image. Unused slots are zero."""
    spans = [of_kind(sample.spans, "cond_vit") for sample in samples]
    shapes = torch.tensor([[(span.height, span.width) for span in each] for each in spans])
    used = torch.arange(spans[0][0].stop - spans[0][0].start) < shapes.prod(2, keepdim=True)
    patches = torch.cat([each for sample in samples for each in sample.patches])
    embeds = torch.zeros(*used.shape, patches.shape[1])
    embeds[used] = patches / 127.5 - 1
    return {"embeds": embeds, "attn_mask": used.int(), "spatial_shapes": shapes}


def _info(row: Row) -> dict[str, Any]:
    kept = [key for key in row if key not in LAYOUT and not key.endswith(("_bytes", "_shape", "_dtype"))]
    return {key: row[key] for key in (*_INFO, *kept)} | {"cond_images": list(row["cond_images"])}
