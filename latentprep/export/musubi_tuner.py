"""musubi-tuner's cache: two safetensors files for each row, in a flat folder. It takes the sizes from their names."""

import json
import re
import shlex
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import BinaryIO, NamedTuple

import torch

from latentprep.export.serialising import write_safetensors
from latentprep.export.trainer import File, Group, Item, Row, Trainer, wan_condition
from latentprep.schema.errors import SettingsError
from latentprep.schema.samples import TRAIN, Sample
from latentprep.schema.tensors import dtype_name
from latentprep.store.version_file import Version

_CACHE, _CONFIG = "cache", "dataset.toml"
_FORMAT_VERSION = "1.0.1"


class _Family(NamedTuple):
    code: str  # in file names
    architecture: str
    script: str  # in the names of its training script and its LoRA module
    texts: dict[str, str]  # its key for each of our columns
    shift: str
    is_raw: bool = False  # whether the trainer scales the latents itself
    has_clips: bool = True


_QWEN_TEXT = {"text_embedding": "varlen_vl_embed"}
_WAN = _Family("wan", "wan", "wan", {"text_embedding": "varlen_t5"}, "3")
_HUNYUAN = _Family(
    "hv15", "hunyuan_video_1_5", "hv_1_5", _QWEN_TEXT | {"text_embedding_2": "varlen_byt5_embed"}, "2", is_raw=True
)
_QWEN_IMAGE = _Family("qi", "qwen_image", "qwen_image", _QWEN_TEXT, "2.2", has_clips=False)
_Z_IMAGE = _Family("zi", "z_image", "zimage", {"text_embedding": "varlen_llm_embed"}, "2", True, has_clips=False)

_ONE_MODEL = "--dit DIT.safetensors"
_TWO_EXPERTS = "--dit LOW_NOISE.safetensors --dit_high_noise HIGH_NOISE.safetensors"
_ENCODERS = f"{_ONE_MODEL} --vae VAE.safetensors --text_encoder TEXT_ENCODER.safetensors"
# By recipe: its family, and the arguments that choose the model.
_MODELS = {
    "wan-2.1": (_WAN, f"--task t2v-1.3B {_ONE_MODEL}"),
    "wan-2.1-i2v": (_WAN, f"--task i2v-14B {_ONE_MODEL}"),
    "wan-2.2": (_WAN, f"--task t2v-A14B {_TWO_EXPERTS}"),
    "wan-2.2-i2v": (_WAN, f"--task i2v-A14B {_TWO_EXPERTS}"),
    "hunyuan-video-1.5": (_HUNYUAN, f"--task t2v {_ENCODERS} --byt5 BYT5.safetensors"),
    "hunyuan-video-1.5-i2v": (_HUNYUAN, f"--task i2v {_ENCODERS} --byt5 BYT5.safetensors"),
    "qwen-image": (_QWEN_IMAGE, f"--model_version original {_ENCODERS}"),
    "z-image": (_Z_IMAGE, _ENCODERS),
}


class MusubiTuner(Trainer):
    reads = rf"{_CACHE}(-x\d+)?/[^/]+\.safetensors"

    def __init__(self, version: Version, location: str, samples: Callable[[], Iterable[Sample]]) -> None:
        super().__init__(version, location, samples)
        self._family, self._model = _MODELS[self.recipe]
        self._sizes: set[tuple[int, int]] = set()
        self._caches: dict[str, tuple[str, int]] = {}  # each folder's split and repeats
        if re.search(r"\[.+\]", self.path()):
            raise SettingsError(
                f"musubi-tuner would read the brackets in {location} as a pattern, and find no files. "
                "Export to a path without them."
            )

    def groups(self) -> Iterator[Group]:
        for item in self.items():
            self._sizes.add((item.sample.width, item.sample.height))
            self._caches[_cache_of(item)] = item.sample.split, item.sample.repeats
            yield Group([item], self._files(item))

    def _files(self, item: Item) -> list[File]:
        sample, stem, code = item.sample, f"{_cache_of(item)}/{item.name}", self._family.code
        # A still among clips is named as a clip of one frame, since a still's own pattern stops a video dataset.
        frames = f"_00000-{sample.num_frames:03}" if self._family.has_clips else ""
        latents = f"{stem}{frames}_{sample.width:04}x{sample.height:04}_{code}.safetensors"
        text = f"{stem}_{code}_te.safetensors"
        return [
            File(text, self.made_of(sample, self.text_columns, sample.caption), self._write_text),
            File(latents, self.made_of(sample, self.picture_columns), self._write_latents),
        ]

    def _write_text(self, file: BinaryIO, rows: Iterator[Row]) -> None:
        (row,) = rows
        self._write(file, {key: row[column] for column, key in self._family.texts.items()}, caption1=row["caption"])

    def _write_latents(self, file: BinaryIO, rows: Iterator[Row]) -> None:
        (row,) = rows
        family = self._family
        latent = row["vae_latent"] if family.is_raw else self.normalised(row, "vae_latent")
        size = "x".join(map(str, latent.shape[1:]))
        tensors = {f"latents_{size}": latent[:, 0] if family is _Z_IMAGE else latent}
        if "first_frame_latent" in row:
            tensors[f"latents_image_{size}"] = wan_condition(row) if family is _WAN else _hunyuan_condition(latent)
        if "clip_feature" in row:
            tensors["clip" if family is _WAN else "siglip"] = row["clip_feature"]
        frames = {"frame_count": row["num_frames"]} if family.has_clips else {}
        self._write(file, tensors, width=row["width"], height=row["height"], **frames)

    def _write(self, file: BinaryIO, tensors: dict[str, torch.Tensor], **facts: object) -> None:
        facts |= {"architecture": self._family.architecture, "format_version": _FORMAT_VERSION}
        named = {f"{key}_{dtype_name(tensor.dtype)}": tensor for key, tensor in tensors.items()}
        write_safetensors(file, named, {name: str(value) for name, value in facts.items()})

    def configs(self) -> dict[str, str]:
        """Each cache is one of the trainer's datasets, since that is what it repeats. Each split has a config."""
        tables = defaultdict(list)
        for cache, (split, repeats) in sorted(self._caches.items()):
            tables[_CONFIG if split == TRAIN else f"{split}.toml"].append(self._table(cache, repeats))
        return {name: "\n".join(texts) for name, texts in tables.items()}

    def _table(self, folder: str, repeats: int) -> str:
        width, height = max(self._sizes, key=lambda size: (size[0] * size[1], size))
        cache = _toml_string(self.path(folder))
        lines = [
            "[[datasets]]",
            f"{'video' if self._family.has_clips else 'image'}_directory = {cache}",
            f"cache_directory = {cache}",
            "# With these three, each encoded size is a bucket of its own. A smaller resolution would mix them.",
            f"resolution = [{width}, {height}]",
            "enable_bucket = true",
            "bucket_no_upscale = true",
            "batch_size = 1",
            *[f"num_repeats = {repeats}"] * (repeats > 1),
        ]
        return "\n".join(lines) + "\n"

    def commands(self) -> list[str]:
        family = self._family
        lines = [
            f"accelerate launch src/musubi_tuner/{family.script}_train_network.py",
            self._model,
            f"--dataset_config {shlex.quote(self.path(_CONFIG))}",
            f"--network_module networks.lora_{family.script} --network_dim 32 --sdpa --mixed_precision bf16",
            f"--timestep_sampling shift --discrete_flow_shift {family.shift} --learning_rate 2e-4",
            f"--gradient_checkpointing --max_train_epochs 16 --output_dir out --output_name {self.version.dataset}",
        ]
        return [" \\\n  ".join(lines)]

    def notes(self) -> list[str]:
        return [
            "Run it in musubi-tuner's folder, with your model's files in place of the names in capitals. Its manual "
            "for the model says where to get them, and which flags fit it on a smaller GPU.",
            "Skip its two caching scripts. They delete every cache file that they find no clip for, unless they are "
            "given --keep_cache.",
            *["For the 14B model, give --task t2v-14B. The cache is the same."] * (self.recipe == "wan-2.1"),
            *self.held_out_note(" The command does not read their .toml file, which is for your own evaluation."),
        ]


def _cache_of(item: Item) -> str:
    return item.folder + _CACHE + f"-x{item.sample.repeats}" * (item.sample.repeats > 1)


def _hunyuan_condition(latent: torch.Tensor) -> torch.Tensor:
    """Gives [33, t, h, w]: the first frame's raw latent with zeros after it, and then a channel that marks it."""
    condition = latent.new_zeros(len(latent) + 1, *latent.shape[1:])
    condition[:-1, 0], condition[-1, 0] = latent[:, 0], 1
    return condition


def _toml_string(text: str) -> str:
    """JSON's escapes are all TOML's too. TOML wants one more, for DEL."""
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")
