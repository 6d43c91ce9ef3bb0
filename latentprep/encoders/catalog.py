"""Every encoder, declared without importing its code. Recipes choose from these.

A model that reads the same weights in another way gets a declaration with its own parameters and its own reference.
"""

from latentprep.encoders import quotes
from latentprep.encoders.files import Config, Subfolders
from latentprep.encoders.hunyuan_image_3.files import TokenFiles, VaeFiles, VitFiles
from latentprep.encoders.spec import CaptionStep, EncoderSpec, FramesInput, Output, Reference, TextInput
from latentprep.schema.columns import FixedShape, Latents, LatentShape, TokenShape
from latentprep.schema.errors import SettingsError

_HERE = "latentprep.encoders"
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


def _unscaled_mean(config: Config) -> Latents:
    """diffusers' VAEs give either a scaling factor, or a mean and a deviation for each channel."""
    factor, mean, std = config.get("scaling_factor", 1.0), config.get("latents_mean"), config.get("latents_std")
    return Latents(posterior="mean", scaled=False, scaling_factor=factor, mean=mean, std=std)


def _unpadded_text(suffix: str, width: str, max_tokens: int) -> Output:
    """A text output under FastVideo's names. `width` is the key in the encoder's config."""
    return Output(
        f"text_embedding{suffix}",
        "text",
        lambda config: TokenShape(width=config[width], max_tokens=max_tokens),
        dropout="blank",
        mask=f"text_attention_mask{suffix}",
    )


def _hunyuan_video_shape(config: Config) -> LatentShape:
    channels, time = config["latent_channels"], config["temporal_compression_ratio"]
    return LatentShape(channels=channels, time=time, space=config["spatial_compression_ratio"])


def _wan_shape(config: Config) -> LatentShape:
    if config.get("patch_size"):
        raise SettingsError("checkpoint: its VAE is Wan 2.2's, and this recipe is for Wan 2.1's.")
    time = 2 ** sum(config["temperal_downsample"])  # so spelt
    return LatentShape(channels=config["z_dim"], time=time, space=2 ** (len(config["dim_mult"]) - 1))


def _siglip_shape(config: Config) -> FixedShape:
    return FixedShape(sizes=((config["image_size"] // config["patch_size"]) ** 2, config["hidden_size"]))


def _whole_posterior(config: Config) -> Latents:
    return Latents(posterior="mean and log-variance", scaled=False, scaling_factor=config["scaling_factor"])


HUNYUAN_VIDEO_VAE = EncoderSpec(
    name="vae",
    network="hunyuan-video-1.5-vae",
    reads=FramesInput(),
    outputs=(Output("vae_latent", "latent", _hunyuan_video_shape, _unscaled_mean),),
    files=Subfolders(("vae",)),
    loader=f"{_HERE}.hunyuan_video_vae.streaming:StreamingVae",
    reference=Reference(f"{_HERE}.parts.diffusers_vae:hunyuan_video_reference", _CLIPS),
    decoder=f"{_HERE}.parts.diffusers_vae:hunyuan_video_decoder",
    precision="float16",
    least_memory=4_500_000_000,
)

WAN_VAE = EncoderSpec(
    name="vae",
    network="wan-vae",
    reads=FramesInput(),
    outputs=(Output("vae_latent", "latent", _wan_shape, _unscaled_mean),),
    files=Subfolders(("vae",)),
    loader=f"{_HERE}.wan_vae:WanVae",
    reference=Reference(f"{_HERE}.parts.diffusers_vae:wan_reference", _CLIPS),
    decoder=f"{_HERE}.parts.diffusers_vae:wan_decoder",
    precision="float32",
    tf32=True,
    least_memory=5_500_000_000,
)

QWEN = EncoderSpec(
    name="qwen",
    network="qwen",
    parameters={"system_prompt": HUNYUAN_VIDEO_PROMPT, "unused_blocks": 2, "max_tokens": 1000},
    reads=TextInput(token_counter=f"{_HERE}.qwen:count_tokens", bytes_per_token=4.0),
    outputs=(_unpadded_text("", "hidden_size", 1000),),
    files=Subfolders(("text_encoder", "tokenizer")),
    loader=f"{_HERE}.qwen:QwenEncoder",
    reference=Reference(f"{_HERE}.qwen:reference", _CAPTIONS, in_float32=False),
    precision="bfloat16",
    least_memory=3_000_000_000,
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
    loader=f"{_HERE}.umt5:Umt5Encoder",
    reference=Reference(f"{_HERE}.umt5:reference", _CAPTIONS, in_float32=False),
    precision="bfloat16",
    least_memory=3_500_000_000,
)

SIGLIP = EncoderSpec(
    name="siglip",
    network="siglip",
    reads=FramesInput(first_only=True),
    outputs=(Output("clip_feature", "condition", _siglip_shape),),
    files=Subfolders(("image_encoder", "feature_extractor")),
    loader=f"{_HERE}.siglip:siglip_encoder",
    # With its trained weights, rounding alone gives 1.9e-2 in float16 and 1.3e-1 in bfloat16.
    reference=Reference(f"{_HERE}.siglip:reference", _IMAGES, bounds={"float16": 1e-1, "bfloat16": 4e-1}),
    precision="float16",
    least_memory=1_500_000_000,
)

HUNYUAN_IMAGE_VAE = EncoderSpec(
    name="vae",
    network="hunyuan-image-3-vae",
    reads=FramesInput(),
    outputs=(Output("posterior", "latent", normalisation=_whole_posterior),),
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
