"""Wan 2.1, text to video: a causal VAE, and UMT5 on the cleaned caption."""

from latentprep.encoders.files import Config, Subfolders
from latentprep.recipes.recipe import TRIAL_CAPTIONS, TRIAL_CLIPS, Reference, VideoRules
from latentprep.recipes.video import ColumnEncoder, video_recipe
from latentprep.schema.columns import LatentShape, TokenShape
from latentprep.schema.errors import SettingsError

MAX_TOKENS = 512


def _latent_shape(config: Config) -> LatentShape:
    if config.get("patch_size"):
        raise SettingsError("checkpoint: its VAE is Wan 2.2's, and this recipe is for Wan 2.1's.")
    time = 2 ** sum(config["temperal_downsample"])  # so spelt
    return LatentShape(channels=config["z_dim"], time=time, space=2 ** (len(config["dim_mult"]) - 1))


RECIPE = video_recipe(
    "wan-2.1",
    checkpoint="Wan-AI/Wan2.1-T2V-1.3B-Diffusers",
    encoders=(
        ColumnEncoder(
            name="vae",
            column="vae_latent",
            files=Subfolders(("vae",)),
            precision="float32",
            tf32=True,
            revision=1,
            shape=_latent_shape,
            loader="latentprep.encoders.wan_vae:WanVae",
            reference=Reference("latentprep.encoders.parts.diffusers_vae:wan_reference", TRIAL_CLIPS),
            reads_pixels=True,
            decoder="latentprep.encoders.parts.diffusers_vae:wan_decoder",
        ),
        ColumnEncoder(
            name="umt5",
            column="text_embedding",
            files=Subfolders(("text_encoder", "tokenizer")),
            precision="bfloat16",
            revision=2,
            shape=lambda config: TokenShape(width=config["d_model"], max_tokens=MAX_TOKENS),
            loader="latentprep.encoders.umt5:Umt5Encoder",
            reference=Reference("latentprep.encoders.umt5:reference", TRIAL_CAPTIONS, in_float32=False),
            bytes_per_token=4.0,
            token_counter="latentprep.encoders.umt5:count_tokens",
        ),
    ),
    video=VideoRules(
        size_presets={"480p": ((832, 480), (480, 832)), "720p": ((1280, 720), (720, 1280))},
        frames=(81,),
        fps=16.0,
        side_multiple=16,  # the transformer's patch is two latent pixels
        frame_multiple=4,
    ),
    tiny_checkpoint="latentprep.recipes.tiny.pipelines:wan",
)
