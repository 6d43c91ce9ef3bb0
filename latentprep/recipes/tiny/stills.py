"""Random models in the layouts of Qwen-Image and Z-Image."""

from pathlib import Path

from diffusers import AutoencoderKL, AutoencoderKLQwenImage
from transformers import Qwen2_5_VLConfig, Qwen2_5_VLForConditionalGeneration, Qwen3Config, Qwen3ForCausalLM

from latentprep.encoders.catalog import QWEN_IMAGE_TEMPLATE
from latentprep.recipes.tiny.pipelines import (
    LANGUAGE_MODEL,
    qwen_config,
    qwen_tokenizer,
    save_pipeline,
    seeded,
    statistics,
)


def qwen_image(folder: Path, seed: int) -> None:
    """The tokenizer knows the template's words, and so makes as many tokens of it as the real one."""
    tokenizer = qwen_tokenizer([QWEN_IMAGE_TEMPLATE])
    vision = {"depth": 1, "hidden_size": 8, "intermediate_size": 8, "num_heads": 2, "out_hidden_size": 64}
    config = Qwen2_5_VLConfig(text_config=qwen_config(len(tokenizer)).to_dict(), vision_config=vision)
    with seeded(seed):
        vae = AutoencoderKLQwenImage(base_dim=8, num_res_blocks=1, **statistics(16, seed))
        parts = {"vae": vae, "text_encoder": Qwen2_5_VLForConditionalGeneration(config), "tokenizer": tokenizer}
        save_pipeline(folder, "QwenImagePipeline", parts)


def z_image(folder: Path, seed: int) -> None:
    tokenizer = qwen_tokenizer()
    # As in Qwen3's own template.
    tokenizer.chat_template += "{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}"
    config = Qwen3Config(vocab_size=len(tokenizer), head_dim=16, tie_word_embeddings=True, **LANGUAGE_MODEL)
    with seeded(seed):
        vae = AutoencoderKL(
            down_block_types=("DownEncoderBlock2D",) * 4,
            up_block_types=("UpDecoderBlock2D",) * 4,
            block_out_channels=(8, 16, 32, 32),
            latent_channels=16,
            norm_num_groups=4,
            scaling_factor=0.42,
            shift_factor=0.23,
            use_quant_conv=False,
            use_post_quant_conv=False,
        )
        parts = {"vae": vae, "text_encoder": Qwen3ForCausalLM(config), "tokenizer": tokenizer}
        save_pipeline(folder, "ZImagePipeline", parts)
