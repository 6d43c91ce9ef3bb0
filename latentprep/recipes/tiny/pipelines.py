"""Random models in diffusers' layout: what writes them for any recipe, and HunyuanVideo 1.5's."""

import json
import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from diffusers import AutoencoderKLHunyuanVideo15
from transformers import (
    ByT5Tokenizer,
    Qwen2_5_VLTextConfig,
    Qwen2_5_VLTextModel,
    Qwen2Tokenizer,
    SiglipImageProcessorPil,
    SiglipVisionConfig,
    SiglipVisionModel,
    T5Config,
    T5EncoderModel,
)
from transformers.utils import logging

from latentprep.encoders.catalog import HUNYUAN_VIDEO_PROMPT
from latentprep.encoders.files import mark_as_stand_in
from latentprep.encoders.qwen import CHATML

LANGUAGE_MODEL: dict[str, Any] = {
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "initializer_range": 0.1,
}


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        yield


def randomise_vectors(model: Any) -> None:
    """Norm gains start as ones and biases as zeros, which would hide an encoder that forgot them."""
    for parameter in model.parameters():
        if parameter.squeeze().ndim == 1:
            parameter.data += 0.1 * torch.randn_like(parameter)


def statistics(count: int, seed: int) -> dict[str, Any]:
    """A VAE's means and deviations. They are not the real ones, which would hide code that did not read them."""
    draw = random.Random(seed)
    ranges = {"latents_mean": (-1, 1), "latents_std": (0.5, 3)}
    return {name: [round(draw.uniform(*ends), 4) for _ in range(count)] for name, ends in ranges.items()}


def save_pipeline(folder: Path, pipeline: str, parts: Mapping[str, Any]) -> None:
    """Adds these to the parts that the folder has."""
    logging.disable_progress_bar()
    index_file = folder / "model_index.json"
    index = json.loads(index_file.read_bytes()) if index_file.exists() else {}
    for name, part in parts.items():
        if isinstance(part, torch.nn.Module):
            randomise_vectors(part)
            (folder / name).mkdir(parents=True, exist_ok=True)
            mark_as_stand_in(folder / name)
        part.save_pretrained(folder / name)
        index[name] = [type(part).__module__.partition(".")[0], type(part).__name__]
    index_file.write_text(json.dumps(index | {"_class_name": pipeline}, indent=2))


def hunyuan_video(folder: Path, seed: int) -> None:
    tokenizer = qwen_tokenizer()
    config = qwen_config(len(tokenizer))
    with seeded(seed):
        models = {"vae": _vae(), "text_encoder": Qwen2_5_VLTextModel(config), "text_encoder_2": _byt5()}
        save_pipeline(
            folder, "HunyuanVideo15Pipeline", models | {"tokenizer": tokenizer, "tokenizer_2": ByT5Tokenizer()}
        )


def _vae() -> Any:
    return AutoencoderKLHunyuanVideo15(block_out_channels=(8, 16, 32, 64, 64), layers_per_block=1)


def qwen_config(vocabulary: int) -> Any:
    return Qwen2_5_VLTextConfig(
        vocab_size=vocabulary,
        rope_parameters={"rope_type": "default", "rope_theta": 1e6, "mrope_section": [2, 3, 3]},
        bos_token_id=None,
        eos_token_id=None,
        **LANGUAGE_MODEL,
    )


def _byt5() -> Any:
    config = T5Config(
        vocab_size=384, d_model=48, d_ff=96, d_kv=8, num_heads=4, num_layers=2, feed_forward_proj="gated-gelu"
    )
    return T5EncoderModel(config)


def qwen_tokenizer(texts: Sequence[str] = ()) -> Any:
    """Knows the words of the prompt and of `texts`, and a double newline, as single tokens, and the rest as bytes."""
    corpus = [HUNYUAN_VIDEO_PROMPT, "system", "user", "assistant", "\n\n", *texts]
    tokenizer = Qwen2Tokenizer().train_new_from_iterator(
        [corpus], vocab_size=32768, new_special_tokens=["<|im_start|>", "<|im_end|>"], show_progress=False
    )
    tokenizer.chat_template = CHATML
    return tokenizer


def hunyuan_video_i2v(folder: Path, seed: int) -> None:
    hunyuan_video(folder, seed)
    # As in the real one, the side is no multiple of the patch.
    config = SiglipVisionConfig(
        hidden_size=32, intermediate_size=64, num_hidden_layers=2, num_attention_heads=2, image_size=48, patch_size=14
    )
    processor = SiglipImageProcessorPil(size={"height": 48, "width": 48})
    with seeded(seed):
        parts = {"image_encoder": SiglipVisionModel(config), "feature_extractor": processor}
        save_pipeline(folder, "HunyuanVideo15ImageToVideoPipeline", parts)
