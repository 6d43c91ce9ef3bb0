"""HunyuanImage-3: a token layout for each sample, the VAE's posterior of each image, and SigLIP2's patches.

The model has no text encoder: token ids go straight into the decoder that is trained. None of its code is run.
"""

from latentprep.recipes.hunyuan_image_3.files import TokenFiles, VaeFiles, VitFiles
from latentprep.recipes.hunyuan_image_3.planner import ImagePlanner
from latentprep.recipes.hunyuan_image_3.schema import LAYOUT
from latentprep.recipes.hunyuan_image_3.tasks import MANIFEST_KEYS, Options
from latentprep.recipes.spec import TRIAL_IMAGES, EncoderSpec, Recipe, Reference

RECIPE = Recipe(
    name="hunyuan-image-3",
    checkpoint="tencent/HunyuanImage-3.0-Instruct",
    encoders=(
        EncoderSpec(
            name="vae",
            column="posterior",
            files=VaeFiles(),
            revision=1,
            loader=f"{__name__}.vae:ImageVae",
            precision="float16",
            least_memory=6_000_000_000,
            reference=Reference(f"{__name__}.reference:PlainVae", TRIAL_IMAGES),
            reads_pixels=True,
        ),
        EncoderSpec(
            name="vit",
            column="cond_patches",
            files=VitFiles(),
            revision=1,
            loader=f"{__name__}.patches:patch_encoder",
            reads_pixels=True,
        ),
        EncoderSpec(
            name="tokens", column="input_ids", files=TokenFiles(), revision=1, loader=f"{__name__}.tokens:TokenEncoder"
        ),
    ),
    layout=LAYOUT,
    planner=ImagePlanner,
    rows=f"{__name__}.rows:ImageRows",
    collator=f"{__name__}.collator",
    tiny_checkpoint=f"{__name__}.tiny:write",
    bucket_words="task, condition images, width x height",
    options=Options,
    manifest_keys=MANIFEST_KEYS,
    rows_per_shard=256,
)
