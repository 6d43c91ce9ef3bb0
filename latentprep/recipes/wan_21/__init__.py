"""Wan 2.1, text to video: a causal VAE, and UMT5 on the cleaned caption."""

from latentprep.columns import LatentShape, TokenShape
from latentprep.errors import SettingsError
from latentprep.recipes.fastvideo import ColumnEncoder, video_recipe
from latentprep.recipes.files import Config, Subfolders
from latentprep.recipes.spec import TRIAL_CAPTIONS, TRIAL_CLIPS, Reference, VideoRules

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
            least_memory=5_500_000_000,
            tf32=True,
            revision=1,
            shape=_latent_shape,
            loader=f"{__name__}.vae:WanVae",
            reference=Reference(f"{__name__}.reference:vae", TRIAL_CLIPS),
            reads_pixels=True,
            decoder=f"{__name__}.reference:decoder",
        ),
        ColumnEncoder(
            name="umt5",
            column="text_embedding",
            files=Subfolders(("text_encoder", "tokenizer")),
            precision="bfloat16",
            least_memory=3_500_000_000,
            revision=2,
            shape=lambda config: TokenShape(width=config["d_model"], max_tokens=MAX_TOKENS),
            loader=f"{__name__}.umt5:Umt5Encoder",
            reference=Reference(f"{__name__}.reference:umt5", TRIAL_CAPTIONS, in_float32=False),
            bytes_per_token=4.0,
            token_counter=f"{__name__}.umt5:count_tokens",
        ),
    ),
    video=VideoRules(
        size_presets={"480p": ((832, 480), (480, 832)), "720p": ((1280, 720), (720, 1280))},
        frames=(81,),
        fps=16.0,
        side_multiple=16,  # the transformer's patch is two latent pixels
        frame_multiple=4,
    ),
    tiny_checkpoint=f"{__name__}.tiny:write",
)
