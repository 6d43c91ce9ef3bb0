"""Checkpoints and sources whose bytes never change, and the command line that is run on them.

A fingerprint needs only configs and the hashes of files, so the weights here are a line of text each. Loading one
fails, which also shows that a test has encoded nothing. Never edit these contents: stored keys are made from them.
"""

import io
import json
import runpy
import shutil
import sys
from contextlib import redirect_stdout
from pathlib import Path
from unittest.mock import patch

RELEASED = Path(__file__).with_name("store-1-release")
CLIPS, IMAGES = RELEASED.with_name("store-1") / "clips", RELEASED / "images"

# None stands for a file that holds its own name. Each checkpoint also has files and keys that no fingerprint covers.
_HUNYUAN_VIDEO = {
    "model_index.json": None,
    "vae/config.json": {
        "_diffusers_version": "0.36.0",
        "latent_channels": 32,
        "temporal_compression_ratio": 4,
        "spatial_compression_ratio": 16,
        "scaling_factor": 1.03682,
    },
    "vae/diffusion_pytorch_model.safetensors": None,
    "vae/diffusion_pytorch_model.fp16.safetensors": None,
    "vae/README.md": None,
    "text_encoder/config.json": {"_name_or_path": "qwen", "hidden_size": 64, "rms_norm_eps": 1e-06, "note": "字"},
    "text_encoder/model-00001-of-00002.safetensors": None,
    "text_encoder/model-00002-of-00002.safetensors": None,
    "text_encoder/model.safetensors.index.json": None,
    "tokenizer/chat_template.jinja": None,
    "tokenizer/merges.txt": None,
    "tokenizer/tokenizer.json": None,
    "tokenizer/tokenizer_config.json": None,
    "text_encoder_2/config.json": {"transformers_version": "4.57.1", "d_model": 48},
    "text_encoder_2/model.safetensors": None,
    "text_encoder_2/pytorch_model.bin": None,
    "tokenizer_2/tokenizer_config.json": None,
}
_SIGLIP = {
    "image_encoder/config.json": {"image_size": 48, "patch_size": 14, "hidden_size": 32},
    "image_encoder/model.safetensors": None,
    "feature_extractor/preprocessor_config.json": None,
}
_WAN = {
    "vae/config.json": {
        "z_dim": 16,
        "dim_mult": [1, 2, 4, 4],
        "temperal_downsample": [False, True, True],
        "latents_mean": [0.5] * 16,
        "latents_std": [2.0] * 16,
    },
    "vae/diffusion_pytorch_model.safetensors": None,
    "text_encoder/config.json": {"d_model": 48},
    "text_encoder/model.safetensors": None,
    "tokenizer/spiece.model": None,
    "tokenizer/tokenizer.json": None,
    "tokenizer/tokenizer_config.json": None,
}
_SPECIAL_TOKENS = [
    *("<|endoftext|>", "<|startoftext|>", "<pad>", "<boi>", "<eoi>", "<img>", "<cfg>", "<timestep>", "<guidance>"),
    *("<timestep_r>", "<joint_img_sep>", "<think>", "</think>", "<recaption>", "</recaption>", "<answer>", "</answer>"),
    *(f"<img_size_{size}>" for size in (256, 512, 1024)),
    *(f"<img_ratio_{number}>" for number in range(37)),
]
_HUNYUAN_IMAGE = {
    "config.json": {
        "image_base_size": 256,
        "vae": {"latent_channels": 8, "scaling_factor": 0.562679178327931},
        "vit_processor": {"max_num_patches": 64},
    },
    "generation_config.json": {"sequence_template": "instruct"},
    "model.safetensors.index.json": {
        "weight_map": {"lm_head.weight": "model-1.safetensors", "vae.encoder.conv_in.weight": "model-2.safetensors"}
    },
    "model-1.safetensors": None,
    "model-2.safetensors": None,
    "system_prompt.py": 'unified_system_prompt_en = "Draw what is asked."\n',
    "tokenizer.json": {"added_tokens": [{"id": 256 + n, "content": name} for n, name in enumerate(_SPECIAL_TOKENS)]},
}
CHECKPOINTS = {
    "hunyuan-video-1.5": _HUNYUAN_VIDEO,
    "hunyuan-video-1.5-i2v": _HUNYUAN_VIDEO | _SIGLIP,
    "wan-2.1": _WAN,
    "hunyuan-image-3": _HUNYUAN_IMAGE,
}

SMALL_VIDEO = {"sizes": ["32x16", "16x32"], "frames": [5], "fps": 24}
IMAGE_LINES = [
    {"task": "t2t", "prompt": "Hi", "system_prompt": "en_unified", "bot_task": "think"},
    {"task": "t2i", "prompt": "A cat", "image": "wide.png"},
    {"task": "it2i", "prompt": "Make it blue", "image": "wide.png", "cond_images": ["tall.png"]},
]


def write_dataset(folder, recipe, **settings):
    """Write the recipe's fixed checkpoint, an empty source folder `clips` and a dataset file, and give the file."""
    for name, content in CHECKPOINTS[recipe].items():
        path = folder / "checkpoint" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes((json.dumps(content) if isinstance(content, dict) else content or name).encode())
    (folder / "clips").mkdir(exist_ok=True)
    usual = {"name": "signs", "source": "clips", "output": "out", "recipe": recipe, "checkpoint": "./checkpoint"}
    video = {} if recipe == "hunyuan-image-3" else {"video": SMALL_VIDEO}
    file = folder / "signs.yaml"
    file.write_text(json.dumps(usual | video | settings))  # JSON is YAML
    return file


def add_lines(folder, lines):
    """Fill the source with the fixed images, and with a manifest of these lines."""
    shutil.copytree(IMAGES, folder / "clips", dirs_exist_ok=True)
    (folder / "clips" / "lines.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))


def write_whole_dataset(folder, recipe, **settings):
    """Like `write_dataset`, with three inputs that become rows. A video recipe also gets a clip that is too short."""
    file = write_dataset(folder, recipe, **{"max_rejected": 0.5} | settings)
    if recipe == "hunyuan-image-3":
        add_lines(folder, IMAGE_LINES)
    else:
        shutil.copytree(CLIPS, folder / "clips", dirs_exist_ok=True)
        shutil.copy(IMAGES / "wide.png", folder / "clips")
        (folder / "clips" / "wide.txt").write_text("A still.")
    return file


def command(*arguments):
    """Run `python -m latentprep` in this process, which saves importing it again, and give what it printed."""
    with patch.object(sys, "argv", ["latentprep", *map(str, arguments)]), redirect_stdout(io.StringIO()) as printed:
        try:
            runpy.run_module("latentprep", run_name="__main__")
        except SystemExit as ended:
            if ended.code:
                raise AssertionError(f"`{' '.join(sys.argv)}` ended with status {ended.code}.") from None
    return printed.getvalue()


def report(*arguments):
    return json.loads(command(*arguments, "--json"))
