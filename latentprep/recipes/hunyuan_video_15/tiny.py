"""A small checkpoint with random weights, in the real layout and classes."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from diffusers import AutoencoderKLHunyuanVideo15
from transformers import (
    ByT5Tokenizer,
    Qwen2_5_VLTextConfig,
    Qwen2_5_VLTextModel,
    Qwen2Tokenizer,
    T5Config,
    T5EncoderModel,
)

from latentprep.recipes.hunyuan_video_15.qwen import CHATML, SYSTEM_PROMPT
from latentprep.recipes.stand_ins import save_pipeline, seeded


def write(folder: Path, seed: int) -> None:
    tokenizer = qwen_tokenizer()
    with seeded(seed):
        models = {"vae": _vae(), "text_encoder": _qwen(len(tokenizer)), "text_encoder_2": _byt5()}
        save_pipeline(
            folder, "HunyuanVideo15Pipeline", models | {"tokenizer": tokenizer, "tokenizer_2": ByT5Tokenizer()}
        )


def _vae() -> Any:
    return AutoencoderKLHunyuanVideo15(block_out_channels=(8, 16, 32, 64, 64), layers_per_block=1)


def _qwen(vocabulary: int) -> Any:
    config = Qwen2_5_VLTextConfig(
        vocab_size=vocabulary,
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=4,
        num_attention_heads=4,
        num_key_value_heads=2,
        initializer_range=0.1,
        rope_parameters={"rope_type": "default", "rope_theta": 1e6, "mrope_section": [2, 3, 3]},
        bos_token_id=None,
        eos_token_id=None,
    )
    return Qwen2_5_VLTextModel(config)


def _byt5() -> Any:
    config = T5Config(
        vocab_size=384, d_model=48, d_ff=96, d_kv=8, num_heads=4, num_layers=2, feed_forward_proj="gated-gelu"
    )
    return T5EncoderModel(config)


def qwen_tokenizer(texts: Sequence[str] = ()) -> Any:
    """Knows the words of the prompt and of `texts`, and a double newline, as single tokens, and the rest as bytes."""
    corpus = [SYSTEM_PROMPT, "system", "user", "assistant", "\n\n", *texts]
    tokenizer = Qwen2Tokenizer().train_new_from_iterator(
        [corpus], vocab_size=32768, new_special_tokens=["<|im_start|>", "<|im_end|>"], show_progress=False
    )
    tokenizer.chat_template = CHATML
    return tokenizer
