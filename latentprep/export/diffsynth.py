"""DiffSynth-Studio's cache: for each row, the arguments of its loss, as its first stage would save them."""

import shlex
from collections.abc import Iterator
from functools import partial
from typing import Any, BinaryIO, NamedTuple

import torch

from latentprep.export.serialising import write_torch
from latentprep.export.trainer import File, Group, Row, Trainer, wan_condition

_WEIGHTS = "diffusion_pytorch_model*.safetensors"


class _Cache(NamedTuple):
    folder: str
    weights: str
    boundaries: tuple[float, float] = (0.0, 1.0)  # its share of the timesteps, counted from the noisy end


class _Model(NamedTuple):
    caches: tuple[_Cache, ...]
    examples: str = "wanvideo"  # the folder of its training script
    lora_arguments: str = "--lora_target_modules q,k,v,o,ffn.0,ffn.2"


def _experts(model: str, boundary: float) -> tuple[_Cache, ...]:
    shares = {"high_noise": (0.0, boundary), "low_noise": (boundary, 1.0)}
    return tuple(_Cache(name, f"{model}:{name}_model/{_WEIGHTS}", share) for name, share in shares.items())


def _one(weights: str) -> tuple[_Cache, ...]:
    return (_Cache("cache", weights),)


_MODELS = {
    "wan-2.1": _Model(_one(f"Wan-AI/Wan2.1-T2V-1.3B:{_WEIGHTS}")),
    "wan-2.1-i2v": _Model(_one(f"Wan-AI/Wan2.1-I2V-14B-480P:{_WEIGHTS}")),
    "wan-2.2": _Model(_experts("Wan-AI/Wan2.2-T2V-A14B", 0.417)),
    "wan-2.2-i2v": _Model(_experts("Wan-AI/Wan2.2-I2V-A14B", 0.358)),
    "wan-2.2-ti2v-5b": _Model(_one(f"Wan-AI/Wan2.2-TI2V-5B:{_WEIGHTS}")),
    "qwen-image": _Model(
        _one(f"Qwen/Qwen-Image:transformer/{_WEIGHTS}"),
        "qwen_image",
        # The last block's text half gets no gradient.
        "--lora_target_modules to_q,to_k,to_v,to_out.0,add_q_proj,add_k_proj,add_v_proj --find_unused_parameters",
    ),
    "z-image": _Model(
        _one("Tongyi-MAI/Z-Image:transformer/*.safetensors"),
        "z_image",
        "--lora_target_modules to_q,to_k,to_v,to_out.0,w1,w2,w3",
    ),
}


class DiffSynth(Trainer):
    reads = r"(cache|high_noise|low_noise)/.+\.pth"

    def groups(self) -> Iterator[Group]:
        caches = _MODELS[self.recipe].caches
        for item in self.items():
            made_of = self.made_of(item.sample, [*self.picture_columns, *self.text_columns])
            files = [
                File(f"{item.folder}{cache.folder}/{name}.pth", made_of, partial(self._write, cache))
                for cache in caches
                for name in item.names
            ]
            yield Group([item], files)

    def _write(self, cache: _Cache, file: BinaryIO, rows: Iterator[Row]) -> None:
        (row,) = rows
        # The training stage takes these from the cache, and ignores its own flags of the same names.
        options: dict[str, Any] = {"use_gradient_checkpointing": True, "use_gradient_checkpointing_offload": False}
        if self.recipe.startswith("wan"):
            options["min_timestep_boundary"], options["max_timestep_boundary"] = cache.boundaries
        shared, caption = self._wan(row) if self.recipe.startswith("wan") else self._still(row)
        write_torch(file, (shared | options, caption, {}))

    def _wan(self, row: Row) -> tuple[dict[str, Any], dict[str, Any]]:
        latents = self.normalised(row, "vae_latent")[None]
        shared: dict[str, Any] = {"input_latents": latents}
        if "first_frame_latent" in row:
            shared["y"] = wan_condition(row)[None]
        if "clip_feature" in row:
            shared["clip_feature"] = row["clip_feature"][None]
        # The loss leaves out a frame that is given, so for a still it would be the mean of nothing, which is NaN.
        if self.recipe == "wan-2.2-ti2v-5b" and latents.shape[2] > 1:
            shared |= {"first_frame_latents": latents[:, :, :1], "fuse_vae_embedding_in_latents": True}
        return shared, {"context": self.padded_text(row, "text_embedding")[None]}

    def _still(self, row: Row) -> tuple[dict[str, Any], dict[str, Any]]:
        shared, text = {"input_latents": self.normalised(row, "vae_latent")[None, :, 0]}, row["text_embedding"]
        if self.recipe == "z-image":
            return shared, {"prompt_embeds": [text]}
        caption = {"prompt_emb": text[None], "prompt_emb_mask": torch.ones(1, len(text), dtype=torch.int64)}
        return shared | {"height": row["height"], "width": row["width"]}, caption

    def commands(self) -> list[str]:
        return [self._command(cache) for cache in _MODELS[self.recipe].caches]

    def _command(self, cache: _Cache) -> str:
        model = _MODELS[self.recipe]
        output = f"out/{self.version.dataset}" + f"-{cache.folder}" * (len(model.caches) > 1)
        lines = [
            f"accelerate launch examples/{model.examples}/model_training/train.py --task sft:train",
            f"--dataset_base_path {shlex.quote(self.path(cache.folder))}",
            f"--model_id_with_origin_paths {shlex.quote(cache.weights)}",
            f"--lora_base_model dit --lora_rank 32 {model.lora_arguments}",
            f"--remove_prefix_in_ckpt pipe.dit. --learning_rate 1e-4 --num_epochs 5 --output_path {output}",
        ]
        return " \\\n  ".join(lines)

    def notes(self) -> list[str]:
        notes = [
            "Run it in DiffSynth-Studio's folder. Give no --dataset_metadata_path: its absence selects the cache.",
            "Every .pth file under --dataset_base_path is taken for a sample, so keep checkpoints out of there.",
            "Gradient checkpointing is on. The cache says so, and the flags for it have no effect.",
            *self.held_out_note(),
        ]
        if len(_MODELS[self.recipe].caches) > 1:
            notes += [
                "Each of Wan 2.2's experts has its own cache, which holds its timestep boundaries. Train each on its "
                "own folder, and never on the folder above them. The boundary flags have no effect."
            ]
        if self.recipe == "wan-2.2-ti2v-5b":
            notes += ["Clips train image to video: their first frame is given free of noise. Stills are not given."]
        return notes
