"""HunyuanVideo 1.5, image to video: all of text to video, SigLIP on the first frame, and that frame's latent."""

from dataclasses import replace

from latentprep.columns import FIRST_FRAME, FixedShape
from latentprep.recipes.fastvideo import ColumnEncoder
from latentprep.recipes.files import Subfolders
from latentprep.recipes.hunyuan_video_15 import RECIPE as TEXT_TO_VIDEO
from latentprep.recipes.spec import TRIAL_IMAGES, Reference

_SIGLIP = ColumnEncoder(
    name="siglip",
    column="clip_feature",
    files=Subfolders(("image_encoder", "feature_extractor")),
    precision="float16",
    least_memory=1_500_000_000,
    revision=1,
    shape=lambda config: FixedShape(sizes=((config["image_size"] // config["patch_size"]) ** 2, config["hidden_size"])),
    loader=f"{__name__}.siglip:siglip_encoder",
    # With its trained weights, rounding alone gives 1.9e-2 in float16 and 1.3e-1 in bfloat16.
    reference=Reference(f"{__name__}.reference:siglip", TRIAL_IMAGES, bounds={"float16": 1e-1, "bfloat16": 4e-1}),
    reads_pixels=True,
    first_frame_only=True,
)

RECIPE = replace(
    TEXT_TO_VIDEO,
    name="hunyuan-video-1.5-i2v",
    checkpoint="hunyuanvideo-community/HunyuanVideo-1.5-Diffusers-480p_i2v",
    encoders=(*TEXT_TO_VIDEO.encoders, _SIGLIP),
    layout=(*TEXT_TO_VIDEO.layout, _SIGLIP.column, FIRST_FRAME),
    tiny_checkpoint=f"{__name__}.tiny:write",
)
