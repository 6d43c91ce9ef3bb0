"""The cache of Lightricks' LTX-2 trainer: a dict for each row in each of three folders, under the same name."""

import shlex
from collections.abc import Iterator
from io import StringIO
from typing import Any, BinaryIO

import torch
from ruamel.yaml import YAML

from latentprep.export.serialising import write_torch
from latentprep.export.trainer import File, Group, Item, Row, Trainer

_CONFIG = "config.yaml"


class LtxTrainer(Trainer):
    reads = r"(latents|\.precomputed)/.+\.pt"
    _silent = 0  # rows whose file has no sound

    def groups(self) -> Iterator[Group]:
        silent = 0
        for item in self.items():
            silent += not item.sample.file_has_sound
            yield Group([item], [file for name in item.names for file in self._files(item, f"{name}.pt")])
        self._silent = silent

    def _files(self, item: Item, name: str) -> list[File]:
        sample, folder = item.sample, item.folder
        seconds = sample.num_frames / sample.fps
        return [
            File(f"{folder}conditions/{name}", self.made_of(sample, self.text_columns), self._write_text),
            # A row without this file would be dropped from joint training, so silence is written too.
            File(f"{folder}audio_latents/{name}", self.made_of(sample, ["audio_latent"], seconds), self._write_sound),
            File(f"{folder}latents/{name}", self.made_of(sample, ["vae_latent"], sample.fps), self._write_video),
        ]

    def _write_video(self, file: BinaryIO, rows: Iterator[Row]) -> None:
        (row,) = rows
        latents = self.normalised(row, "vae_latent").bfloat16()
        _, frames, height, width = latents.shape
        sizes = {"num_frames": frames, "height": height, "width": width}
        write_torch(file, {"latents": latents, **sizes, "fps": float(row["fps"])})

    def _write_text(self, file: BinaryIO, rows: Iterator[Row]) -> None:
        (row,) = rows
        halved = {column: row[column].bfloat16() for column in self.text_columns}
        video = self.padded_text(halved, "video_text_embedding", on_the_left=True)
        audio = self.padded_text(halved, "audio_text_embedding", on_the_left=True)
        mask = (torch.arange(len(video)) >= len(video) - len(row["video_text_embedding"])).long()
        write_torch(file, {"video_prompt_embeds": video, "audio_prompt_embeds": audio, "prompt_attention_mask": mask})

    def _write_sound(self, file: BinaryIO, rows: Iterator[Row]) -> None:
        (row,) = rows
        latents = self.normalised({"audio_latent": row["audio_latent"].float()}, "audio_latent")
        _, steps, bins = latents.shape
        sizes = {"num_time_steps": steps, "frequency_bins": bins}
        write_torch(file, {"latents": latents, **sizes, "duration": float(row["duration_sec"])})

    def configs(self) -> dict[str, str]:
        strategy: dict[str, Any] = {"name": "flexible", "video": {"is_generated": True, "latents_dir": "latents"}}
        if self._silent < self.version.rows:
            strategy["audio"] = {"is_generated": True, "latents_dir": "audio_latents"}
        config = {
            "model": {"model_path": "LTX.safetensors", "text_encoder_path": "GEMMA", "training_mode": "lora"},
            "lora": {"rank": 32, "alpha": 32, "target_modules": ["to_k", "to_q", "to_v", "to_out.0"]},
            "training_strategy": strategy,
            # By its defaults it would learn five times as fast as its examples do, and save nothing before the end.
            "optimization": {"learning_rate": 1e-4, "batch_size": 1, "enable_gradient_checkpointing": True},
            "checkpoints": {"interval": 250},
            "data": {"preprocessed_data_root": self.path()},
            "output_dir": f"outputs/{self.version.dataset}",
        }
        yaml, text = YAML(pure=True), StringIO()
        yaml.width = 1 << 16  # so that no path is folded
        yaml.dump(config, text)
        return {_CONFIG: text.getvalue()}

    def commands(self) -> list[str]:
        return [f"python scripts/train.py {shlex.quote(self.path(_CONFIG))}"]

    def notes(self) -> list[str]:
        notes = [
            f"Run it in packages/ltx-trainer, once {_CONFIG} names your model's files. LTX-2.5 also needs "
            "model.video_vae_path and model.audio_vae_path.",
            f"{_CONFIG} is laid out as for the trainer's commit 400fd310. If yours refuses it, copy its own "
            "configs/t2v_lora.yaml, and take preprocessed_data_root from this one.",
            f"Train the release of LTX that made the dataset, {self.version.made_with.checkpoint}. Text embeddings do "
            "not carry over to another.",
            "For image to video, add `conditions: [{type: first_frame, probability: 0.5}]` under `video`.",
            "Do not give this folder to FastVideo. It reads the same keys, and would skip the text's connectors.",
            *self.held_out_note(),
        ]
        if (buckets := len(self.version.buckets)) > 1:
            notes += [f"Keep batch_size at 1. The trainer has no buckets, and these rows have {buckets:,} shapes."]
        if self._silent == self.version.rows:
            notes += [f"No clip has sound, so {_CONFIG} trains the video alone."]
        elif self._silent:
            notes += [
                f"{self._silent:,} of {self.version.rows:,} rows have no sound, and teach silence. "
                f"Remove `audio` from {_CONFIG} to train the video alone."
            ]
        return notes
