"""HunyuanVideo 1.5, text to video: a causal VAE, Qwen2.5-VL on the caption, and ByT5 on its quoted text."""

from latentprep.columns import LatentShape, TokenShape
from latentprep.recipes.fastvideo import ColumnEncoder, video_recipe
from latentprep.recipes.files import Subfolders
from latentprep.recipes.hunyuan_video_15.buckets import aspect_buckets
from latentprep.recipes.hunyuan_video_15.extract_quotes import (
    BYT5_MAX_TOKENS,
    WARNINGS,
    glyph_text,
    quote_spans,
    quote_warnings,
)
from latentprep.recipes.spec import TRIAL_CAPTIONS, TRIAL_CLIPS, CaptionStep, Reference, VideoRules

QWEN_MAX_TOKENS = 1000
_REFERENCE = f"{__name__}.reference"

RECIPE = video_recipe(
    "hunyuan-video-1.5",
    checkpoint="hunyuanvideo-community/HunyuanVideo-1.5-Diffusers-480p_t2v",
    encoders=(
        ColumnEncoder(
            name="vae",
            column="vae_latent",
            files=Subfolders(("vae",)),
            precision="float16",
            least_memory=4_500_000_000,
            revision=1,
            shape=lambda config: LatentShape(
                channels=config["latent_channels"],
                time=config["temporal_compression_ratio"],
                space=config["spatial_compression_ratio"],
            ),
            loader=f"{__name__}.vae:StreamingVae",
            reference=Reference(f"{_REFERENCE}:vae", TRIAL_CLIPS),
            reads_pixels=True,
            decoder=f"{_REFERENCE}:decoder",
        ),
        ColumnEncoder(
            name="qwen",
            column="text_embedding",
            files=Subfolders(("text_encoder", "tokenizer")),
            precision="bfloat16",
            least_memory=3_000_000_000,
            revision=1,
            shape=lambda config: TokenShape(width=config["hidden_size"], max_tokens=QWEN_MAX_TOKENS),
            loader=f"{__name__}.qwen:QwenEncoder",
            reference=Reference(f"{_REFERENCE}:qwen", TRIAL_CAPTIONS, in_float32=False),
            bytes_per_token=4.0,
            token_counter=f"{__name__}.qwen:count_tokens",
        ),
        ColumnEncoder(
            name="byt5",
            column="text_embedding_2",
            files=Subfolders(("text_encoder_2", "tokenizer_2")),
            precision="float32",
            least_memory=1_500_000_000,
            revision=1,
            shape=lambda config: TokenShape(width=config["d_model"], max_tokens=BYT5_MAX_TOKENS),
            loader=f"{__name__}.byt5:ByT5Encoder",
            reference=Reference(f"{_REFERENCE}:byt5", f"{_REFERENCE}:trial_glyph_texts"),
            caption_step=CaptionStep("extract_quotes", glyph_text, quote_warnings, WARNINGS, quote_spans),
        ),
    ),
    video=VideoRules(
        size_presets={"480p": aspect_buckets(640), "720p": aspect_buckets(960)},
        frames=(121, 81, 49),
        fps=24.0,
        side_multiple=16,
        frame_multiple=4,
    ),
    tiny_checkpoint=f"{__name__}.tiny:write",
)
