"""HunyuanVideo 1.5, text to video: a causal VAE, Qwen2.5-VL on the caption, and ByT5 on its quoted text."""

from latentprep.encoders.files import Subfolders
from latentprep.encoders.quotes import (
    BYT5_MAX_TOKENS,
    WARNINGS,
    glyph_text,
    quote_spans,
    quote_warnings,
)
from latentprep.recipes.recipe import TRIAL_CAPTIONS, TRIAL_CLIPS, CaptionStep, Reference, Size, VideoRules
from latentprep.recipes.video import ColumnEncoder, video_recipe
from latentprep.schema.columns import LatentShape, TokenShape

QWEN_MAX_TOKENS = 1000

_CELL = 16
_MAX_ASPECT = 4


def aspect_buckets(base: int) -> tuple[Size, ...]:
    """From wide to tall: the sizes, in whole cells, that cannot grow on both sides and stay within base squared."""
    cells = (base // _CELL) ** 2
    return tuple(
        (across * _CELL, down * _CELL)
        for across in range(cells, 0, -1)
        for down in range(max(1, cells // (across + 1)), cells // across + 1)
        if max(across, down) <= _MAX_ASPECT * min(across, down)
    )


RECIPE = video_recipe(
    "hunyuan-video-1.5",
    checkpoint="hunyuanvideo-community/HunyuanVideo-1.5-Diffusers-480p_t2v",
    encoders=(
        ColumnEncoder(
            name="vae",
            column="vae_latent",
            files=Subfolders(("vae",)),
            precision="float16",
            revision=1,
            shape=lambda config: LatentShape(
                channels=config["latent_channels"],
                time=config["temporal_compression_ratio"],
                space=config["spatial_compression_ratio"],
            ),
            loader="latentprep.encoders.hunyuan_video_vae.streaming:StreamingVae",
            reference=Reference("latentprep.encoders.parts.diffusers_vae:hunyuan_video_reference", TRIAL_CLIPS),
            reads_pixels=True,
            decoder="latentprep.encoders.parts.diffusers_vae:hunyuan_video_decoder",
        ),
        ColumnEncoder(
            name="qwen",
            column="text_embedding",
            files=Subfolders(("text_encoder", "tokenizer")),
            precision="bfloat16",
            revision=1,
            shape=lambda config: TokenShape(width=config["hidden_size"], max_tokens=QWEN_MAX_TOKENS),
            loader="latentprep.encoders.qwen:QwenEncoder",
            reference=Reference("latentprep.encoders.qwen:reference", TRIAL_CAPTIONS, in_float32=False),
            bytes_per_token=4.0,
            token_counter="latentprep.encoders.qwen:count_tokens",
        ),
        ColumnEncoder(
            name="byt5",
            column="text_embedding_2",
            files=Subfolders(("text_encoder_2", "tokenizer_2")),
            precision="float32",
            revision=1,
            shape=lambda config: TokenShape(width=config["d_model"], max_tokens=BYT5_MAX_TOKENS),
            loader="latentprep.encoders.byt5:ByT5Encoder",
            reference=Reference("latentprep.encoders.byt5:reference", "latentprep.encoders.byt5:trial_glyph_texts"),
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
    tiny_checkpoint="latentprep.recipes.tiny.pipelines:hunyuan_video",
)
