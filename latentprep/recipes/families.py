"""The recipes that come with latentprep: which encoders each model family has, and its defaults and limits."""

from dataclasses import replace

from latentprep.encoders import catalog
from latentprep.media.windows import Size, aspect_buckets
from latentprep.recipes.hunyuan_image_3 import ImageRecipe
from latentprep.recipes.still import StillRecipe
from latentprep.recipes.video import VideoRecipe

_TINY = "latentprep.recipes.tiny"


def _either_way_up(width: int, height: int) -> tuple[Size, ...]:
    return (width, height), (height, width)


HUNYUAN_VIDEO = VideoRecipe(
    name="hunyuan-video-1.5",
    checkpoint="hunyuanvideo-community/HunyuanVideo-1.5-Diffusers-480p_t2v",
    encoders=(catalog.HUNYUAN_VIDEO_VAE, catalog.QWEN, catalog.BYT5),
    size_presets={"480p": aspect_buckets(640), "720p": aspect_buckets(960)},
    frames=(121, 81, 49),
    fps=24.0,
    side_multiple=16,
    frame_step=4,
    tiny_checkpoint=f"{_TINY}.pipelines:hunyuan_video",
)

HUNYUAN_VIDEO_I2V = replace(
    HUNYUAN_VIDEO,
    name="hunyuan-video-1.5-i2v",
    checkpoint="hunyuanvideo-community/HunyuanVideo-1.5-Diffusers-480p_i2v",
    encoders=(*HUNYUAN_VIDEO.encoders, catalog.SIGLIP),
    first_frame_column=True,
    tiny_checkpoint=f"{_TINY}.pipelines:hunyuan_video_i2v",
)

WAN = VideoRecipe(
    name="wan-2.1",
    checkpoint="Wan-AI/Wan2.1-T2V-1.3B-Diffusers",
    encoders=(catalog.WAN_VAE, catalog.UMT5),
    size_presets={"480p": _either_way_up(832, 480), "720p": _either_way_up(1280, 720)},
    frames=(81,),
    fps=16.0,
    side_multiple=16,  # the transformer's patch is two latent pixels
    frame_step=4,
    tiny_checkpoint=f"{_TINY}.wan:text_to_video",
)

WAN_I2V = replace(
    WAN,
    name="wan-2.1-i2v",
    checkpoint="Wan-AI/Wan2.1-I2V-14B-480P-Diffusers",
    encoders=(*WAN.encoders, catalog.WAN_CONDITION, catalog.CLIP),
    tiny_checkpoint=f"{_TINY}.wan:with_clip",
)

WAN_22 = replace(WAN, name="wan-2.2", checkpoint="Wan-AI/Wan2.2-T2V-A14B-Diffusers")

WAN_22_I2V = replace(
    WAN,
    name="wan-2.2-i2v",
    checkpoint="Wan-AI/Wan2.2-I2V-A14B-Diffusers",
    encoders=(*WAN.encoders, catalog.WAN_CONDITION),
)

WAN_22_5B = replace(
    WAN,
    name="wan-2.2-ti2v-5b",
    checkpoint="Wan-AI/Wan2.2-TI2V-5B-Diffusers",
    encoders=(catalog.WAN_5B_VAE, catalog.UMT5),
    size_presets={"720p": _either_way_up(1280, 704)},
    frames=(121,),
    fps=24.0,
    side_multiple=32,
    tiny_checkpoint=f"{_TINY}.wan:five_b",
)

LTX_2 = VideoRecipe(
    name="ltx-2",
    checkpoint="Lightricks/LTX-2",
    encoders=(catalog.LTX_VAE, catalog.GEMMA, catalog.LTX_AUDIO_VAE),
    size_presets={
        "512p": _either_way_up(768, 512),
        "540p": _either_way_up(960, 544),
        "720p": _either_way_up(1280, 704),
    },
    frames=(121,),
    fps=24.0,
    side_multiple=32,
    frame_step=8,
    tiny_checkpoint=f"{_TINY}.ltx_2:write",
)

QWEN_IMAGE = StillRecipe(
    name="qwen-image",
    checkpoint="Qwen/Qwen-Image",
    encoders=(catalog.QWEN_IMAGE_VAE, catalog.QWEN_IMAGE_TEXT),
    # Steps of 64 pixels keep the buckets few enough for a small dataset to fill batches.
    size_presets={f"{side}px": aspect_buckets(side, cell=64) for side in (1024, 512, 768, 1280, 1536)},
    side_multiple=16,
    tiny_checkpoint=f"{_TINY}.stills:qwen_image",
)

Z_IMAGE = replace(
    QWEN_IMAGE,
    name="z-image",
    checkpoint="Tongyi-MAI/Z-Image",
    encoders=(catalog.IMAGE_VAE, catalog.QWEN_3),
    tiny_checkpoint=f"{_TINY}.stills:z_image",
)

HUNYUAN_IMAGE = ImageRecipe(
    name="hunyuan-image-3",
    checkpoint="tencent/HunyuanImage-3.0-Instruct",
    encoders=(catalog.HUNYUAN_IMAGE_VAE, catalog.HUNYUAN_IMAGE_PATCHES, catalog.HUNYUAN_IMAGE_TOKENS),
    tiny_checkpoint=f"{_TINY}.hunyuan_image_3:write",
)

BUILT_IN = (
    *(HUNYUAN_VIDEO, HUNYUAN_VIDEO_I2V),
    *(WAN, WAN_I2V, WAN_22, WAN_22_I2V, WAN_22_5B),
    LTX_2,
    *(QWEN_IMAGE, Z_IMAGE, HUNYUAN_IMAGE),
)
