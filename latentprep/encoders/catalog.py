"""Every encoder, declared without importing its code. Recipes choose from these.

A model that reads the same weights in another way gets a declaration with its own parameters and its own reference.
"""

from dataclasses import replace
from functools import partial

from latentprep.encoders import quotes, shapes
from latentprep.encoders.files import DIFFUSERS_WEIGHTS, Subfolders
from latentprep.encoders.hunyuan_image_3.files import TokenFiles, VaeFiles, VitFiles
from latentprep.encoders.spec import CaptionStep, EncoderSpec, FramesInput, Output, Reference, SoundInput, TextInput

_HERE = "latentprep.encoders"
_LAYOUTS = f"{_HERE}.single_files.layouts"
_CLIPS, _IMAGES, _CAPTIONS = (f"{_HERE}.trial:trial_{kind}" for kind in ("clips", "images", "captions"))

# A model input, from Tencent's release. It must stay as it is, down to the nine spaces before each item.
HUNYUAN_VIDEO_PROMPT = (" " * 9).join(
    [
        "You are a helpful assistant. Describe the video by detailing the following aspects:",
        "1. The main content and theme of the video.",
        "2. The color, shape, size, texture, quantity, text, and spatial relationships of the objects.",
        "3. Actions, events, behaviors temporal relationships, physical movement changes of the objects.",
        "4. background environment, light, style and atmosphere.",
        "5. camera angles, movements, and transitions used in the video.",
    ]
)

# A model input, from Qwen-Image's pipeline, which drops the tokens of all that comes before the caption by number.
QWEN_IMAGE_TEMPLATE = (
    "<|im_start|>system\nDescribe the image by detailing the color, shape, size, texture, quantity, text, spatial "
    "relationships of the objects and background:<|im_end|>\n<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
)


def _unpadded_text(suffix: str, width: str, max_tokens: int) -> Output:
    """A text output under FastVideo's names. `width` is the key in the encoder's config."""
    shape = partial(shapes.text_shape, width, max_tokens)
    return Output(f"text_embedding{suffix}", "text", shape, dropout="blank", mask=f"text_attention_mask{suffix}")


def _ltx_text(modality: str) -> Output:
    """It is not named text_embedding: FastVideo would take that for the connectors' output, with no error."""
    shape = partial(shapes.ltx_text_shape, modality, 1024)
    return Output(f"{modality}_text_embedding", "text", shape, dropout="blank", mask=f"{modality}_text_attention_mask")


HUNYUAN_VIDEO_VAE = EncoderSpec(
    name="vae",
    network="hunyuan-video-1.5-vae",
    reads=FramesInput(),
    outputs=(Output("vae_latent", "latent", shapes.hunyuan_video_shape, shapes.unscaled_mean),),
    files=Subfolders(("vae",)),
    single_file=f"{_LAYOUTS}:HUNYUAN_VIDEO_VAE",
    loader=f"{_HERE}.hunyuan_video_vae.streaming:StreamingVae",
    reference=Reference(f"{_HERE}.parts.diffusers_vae:hunyuan_video_reference", _CLIPS),
    decoder=f"{_HERE}.parts.diffusers_vae:hunyuan_video_decoder",
    precision="float16",
    least_memory=4_000_000_000,
)

WAN_VAE = EncoderSpec(
    name="vae",
    network="wan-vae",
    reads=FramesInput(),
    outputs=(Output("vae_latent", "latent", shapes.wan_shape, shapes.unscaled_mean),),
    files=Subfolders(("vae",)),
    single_file=f"{_LAYOUTS}:WAN_VAE",
    loader=f"{_HERE}.wan_vae.streaming:WanVae",
    reference=Reference(f"{_HERE}.parts.diffusers_vae:wan_reference", _CLIPS),
    decoder=f"{_HERE}.parts.diffusers_vae:wan_decoder",
    precision="float32",
    tf32=True,
    least_memory=3_500_000_000,
)

WAN_5B_VAE = replace(
    WAN_VAE,
    outputs=(Output("vae_latent", "latent", shapes.wan_5b_shape, shapes.unscaled_mean),),
    single_file=f"{_LAYOUTS}:WAN_5B_VAE",
    least_memory=4_500_000_000,
)

# Its output is normalised already, as FastVideo reads it.
WAN_CONDITION = replace(
    WAN_VAE,
    name="condition",
    network="wan-condition",
    reads=FramesInput(frozen=True),
    outputs=(Output("first_frame_latent", "condition", shapes.wan_shape),),
    loader=f"{_HERE}.wan_vae.condition:WanCondition",
    reference=Reference(f"{_HERE}.wan_vae.condition:reference", _CLIPS),
    decoder=None,
)

# The same network as Wan's, with weights of its own.
QWEN_IMAGE_VAE = replace(
    WAN_VAE,
    reference=Reference(f"{_HERE}.parts.diffusers_vae:qwen_image_reference", _IMAGES),
    least_memory=4_500_000_000,
    cores=5,
)

IMAGE_VAE = EncoderSpec(
    name="vae",
    network="autoencoder-kl",
    reads=FramesInput(),
    outputs=(Output("vae_latent", "latent", shapes.image_vae_shape, shapes.shifted_mean),),
    files=Subfolders(("vae",)),
    single_file=f"{_LAYOUTS}:IMAGE_VAE",
    loader=f"{_HERE}.image_vae:image_vae",
    reference=Reference(f"{_HERE}.image_vae:reference", _IMAGES),
    decoder=f"{_HERE}.image_vae:decoder",
    precision="float32",
    tf32=True,
    least_memory=4_000_000_000,
)

LTX_VAE = EncoderSpec(
    name="vae",
    network="ltx-2-vae",
    reads=FramesInput(),
    outputs=(Output("vae_latent", "latent", shapes.ltx_shape, shapes.unscaled_mean),),
    files=Subfolders(("vae",)),
    buffers=("latents_mean", "latents_std"),
    loader=f"{_HERE}.ltx_2.video:LtxVae",
    reference=Reference(f"{_HERE}.ltx_2.video:reference", f"{_HERE}.ltx_2.video:trial_clips"),
    decoder=f"{_HERE}.ltx_2.video:decoder",
    precision="bfloat16",
    least_memory=3_500_000_000,
    cores=10,
)

LTX_AUDIO_VAE = EncoderSpec(
    name="audio_vae",
    network="ltx-2-audio-vae",
    reads=SoundInput(shapes.LTX_SOUND["sample_rate"], channels=2),
    outputs=(Output("audio_latent", "latent", shapes.ltx_sound_shape, shapes.ltx_sound_mean),),
    files=Subfolders(("audio_vae",)),
    buffers=("latents_mean", "latents_std"),
    loader=f"{_HERE}.ltx_2.audio:audio_vae",
    reference=Reference(f"{_HERE}.ltx_2.audio:reference", f"{_HERE}.ltx_2.audio:trial_sounds"),
    precision="float32",
    least_memory=1_500_000_000,
)

QWEN = EncoderSpec(
    name="qwen",
    network="qwen",
    parameters={"system_prompt": HUNYUAN_VIDEO_PROMPT, "unused_blocks": 2, "max_tokens": 1000},
    reads=TextInput(token_counter=f"{_HERE}.qwen:count_tokens", bytes_per_token=4.0),
    outputs=(_unpadded_text("", "hidden_size", 1000),),
    files=Subfolders(("text_encoder", "tokenizer")),
    single_file=f"{_LAYOUTS}:QWEN_VL",
    loader=f"{_HERE}.qwen:QwenEncoder",
    reference=Reference(f"{_HERE}.qwen:reference", _CAPTIONS, in_float32=False),
    precision="bfloat16",
    least_memory=3_000_000_000,
)

QWEN_IMAGE_TEXT = replace(
    QWEN,
    network="qwen-templated",
    parameters={"template": QWEN_IMAGE_TEMPLATE, "dropped": 34, "max_tokens": 1024},
    reads=TextInput(token_counter=f"{_HERE}.qwen_image:count_tokens", bytes_per_token=4.0, template_tokens=5),
    outputs=(_unpadded_text("", "hidden_size", 1024),),
    loader=f"{_HERE}.qwen_image:TemplatedQwen",
    reference=Reference(f"{_HERE}.qwen_image:reference", _CAPTIONS, in_float32=False),
)

QWEN_3 = EncoderSpec(
    name="qwen",
    network="qwen3",
    parameters={"unused_blocks": 1, "thinking": True, "max_tokens": 512},
    reads=TextInput(token_counter=f"{_HERE}.qwen3:count_tokens", bytes_per_token=4.0, template_tokens=8),
    outputs=(_unpadded_text("", "hidden_size", 512),),
    files=Subfolders(("text_encoder", "tokenizer")),
    single_file=f"{_LAYOUTS}:QWEN_3",
    loader=f"{_HERE}.qwen3:Qwen3Encoder",
    reference=Reference(f"{_HERE}.qwen3:reference", _CAPTIONS, in_float32=False),
    precision="bfloat16",
    least_memory=2_500_000_000,
)

GEMMA = EncoderSpec(
    name="gemma",
    network="ltx-2-gemma",
    parameters={"max_tokens": 1024},
    reads=TextInput(token_counter=f"{_HERE}.ltx_2.text:count_tokens", bytes_per_token=4.0, template_tokens=1),
    outputs=(_ltx_text("video"), _ltx_text("audio")),
    files=Subfolders(
        ("text_encoder", "tokenizer", "connectors"),
        more_models=("connectors",),
        unread=(f"text_encoder/{DIFFUSERS_WEIGHTS}",),  # Lightricks/LTX-2 has a second copy of Gemma there
    ),
    loader=f"{_HERE}.ltx_2.text:GemmaEncoder",
    reference=Reference(f"{_HERE}.ltx_2.text:reference", _CAPTIONS, in_float32=False),
    precision="bfloat16",
    least_memory=9_000_000_000,
)

BYT5 = EncoderSpec(
    name="byt5",
    network="byt5",
    parameters={"max_tokens": quotes.BYT5_MAX_TOKENS},
    reads=TextInput(
        CaptionStep("extract_quotes", quotes.glyph_text, quotes.quote_warnings, quotes.WARNINGS, quotes.quote_spans)
    ),
    outputs=(_unpadded_text("_2", "d_model", quotes.BYT5_MAX_TOKENS),),
    files=Subfolders(("text_encoder_2", "tokenizer_2")),
    single_file=f"{_LAYOUTS}:BYT5",
    loader=f"{_HERE}.byt5:byt5_encoder",
    reference=Reference(f"{_HERE}.byt5:reference", f"{_HERE}.byt5:trial_glyph_texts"),
    precision="float32",
    least_memory=1_500_000_000,
)

UMT5 = EncoderSpec(
    name="umt5",
    network="umt5",
    parameters={"max_tokens": 512},
    revision=2,
    reads=TextInput(token_counter=f"{_HERE}.umt5:count_tokens", bytes_per_token=4.0),
    outputs=(_unpadded_text("", "d_model", 512),),
    files=Subfolders(("text_encoder", "tokenizer")),
    single_file=f"{_LAYOUTS}:UMT5",
    loader=f"{_HERE}.umt5:Umt5Encoder",
    reference=Reference(f"{_HERE}.umt5:reference", _CAPTIONS, in_float32=False),
    precision="bfloat16",
    least_memory=3_500_000_000,
)

SIGLIP = EncoderSpec(
    name="siglip",
    network="siglip",
    reads=FramesInput(first_only=True),
    outputs=(Output("clip_feature", "condition", shapes.siglip_shape),),
    files=Subfolders(("image_encoder", "feature_extractor")),
    single_file=f"{_LAYOUTS}:SIGLIP",
    loader=f"{_HERE}.siglip:siglip_encoder",
    # With its trained weights, rounding alone gives 1.9e-2 in float16 and 1.3e-1 in bfloat16.
    reference=Reference(f"{_HERE}.siglip:reference", _IMAGES, bounds={"float16": 1e-1, "bfloat16": 4e-1}),
    precision="float16",
    least_memory=1_500_000_000,
)

CLIP = EncoderSpec(
    name="clip",
    network="clip",
    reads=FramesInput(first_only=True),
    outputs=(Output("clip_feature", "condition", shapes.clip_shape),),
    files=Subfolders(("image_encoder", "image_processor")),
    single_file=f"{_LAYOUTS}:CLIP",
    loader=f"{_HERE}.clip:clip_encoder",
    reference=Reference(f"{_HERE}.clip:reference", _IMAGES),
    precision="float32",
    least_memory=1_500_000_000,
)

HUNYUAN_IMAGE_VAE = EncoderSpec(
    name="vae",
    network="hunyuan-image-3-vae",
    reads=FramesInput(),
    outputs=(Output("posterior", "latent", normalisation=shapes.whole_posterior),),
    files=VaeFiles(),
    loader=f"{_HERE}.hunyuan_image_3.vae:ImageVae",
    reference=Reference(f"{_HERE}.hunyuan_image_3.reference:PlainVae", _IMAGES),
    precision="float16",
    least_memory=6_000_000_000,
)

HUNYUAN_IMAGE_PATCHES = EncoderSpec(
    name="vit",
    network="hunyuan-image-3-patches",
    reads=FramesInput(),
    outputs=(Output("cond_patches", "condition"),),
    files=VitFiles(),
    loader=f"{_HERE}.hunyuan_image_3.tokens:patch_encoder",
)

HUNYUAN_IMAGE_TOKENS = EncoderSpec(
    name="tokens",
    network="hunyuan-image-3-tokens",
    reads=TextInput(),
    outputs=(Output("input_ids", "text"),),
    files=TokenFiles(),
    loader=f"{_HERE}.hunyuan_image_3.tokens:TokenEncoder",
)
