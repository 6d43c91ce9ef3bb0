"""What an encoder's config says of its outputs: their shapes, and how a trainer normalises them.

Each function takes config.json as a mapping, with the encoder's `buffers` among its keys. None loads a model.
"""

from itertools import compress, repeat

from latentprep.encoders.files import Config
from latentprep.schema.columns import FixedShape, Latents, LatentShape, SoundShape, TokenShape
from latentprep.schema.errors import SettingsError

# What LTX-2's audio VAE was trained on.
LTX_SOUND = {"sample_rate": 16_000, "mel_hop_length": 160, "mel_bins": 64, "in_channels": 2}


def text_shape(width: str, max_tokens: int, config: Config) -> TokenShape:
    """`width` is a key of the config, or of its language model's if it has a vision tower too."""
    return TokenShape(width=(config.get("text_config") or config)[width], max_tokens=max_tokens)


def unscaled_mean(config: Config) -> Latents:
    """diffusers' video VAEs give a scaling factor, a mean and a deviation for each channel, or both."""
    factor, mean, std = config.get("scaling_factor", 1.0), config.get("latents_mean"), config.get("latents_std")
    return Latents(posterior="mean", scaled=False, scaling_factor=factor, mean=mean, std=std)


def whole_posterior(config: Config) -> Latents:
    return Latents(posterior="mean and log-variance", scaled=False, scaling_factor=config["scaling_factor"])


def hunyuan_video_shape(config: Config) -> LatentShape:
    channels, time = config["latent_channels"], config["temporal_compression_ratio"]
    return LatentShape(channels=channels, time=time, space=config["spatial_compression_ratio"])


def wan_shape(config: Config) -> LatentShape:
    if config.get("patch_size"):
        raise SettingsError(
            "checkpoint: its VAE is Wan 2.2's for the 5B model, and this recipe needs one like Wan 2.1's. "
            "For that model, use `recipe: wan-2.2-ti2v-5b`."
        )
    return _wan_shape(config, patch=1)


def wan_5b_shape(config: Config) -> LatentShape:
    if "z_dim" in config and not config.get("patch_size"):
        raise SettingsError(
            "checkpoint: its VAE is Wan 2.1's, and this recipe needs the 5B model's. For A14B, use `recipe: wan-2.2`."
        )
    return _wan_shape(config, config["patch_size"])


def _wan_shape(config: Config, patch: int) -> LatentShape:
    time = 2 ** sum(config["temperal_downsample"])  # so spelt
    return LatentShape(channels=config["z_dim"], time=time, space=patch * 2 ** (len(config["dim_mult"]) - 1))


def image_vae_shape(config: Config) -> LatentShape:
    if (kind := config.get("_class_name", "AutoencoderKL")) != "AutoencoderKL":
        raise SettingsError(f"checkpoint: its VAE is an {kind}, and this recipe needs an AutoencoderKL.")
    return LatentShape(channels=config["latent_channels"], time=1, space=2 ** (len(config["block_out_channels"]) - 1))


def shifted_mean(config: Config) -> Latents:
    """Stable Diffusion's configs have neither key. The factor is then AutoencoderKL's own default."""
    factor, shift = config.get("scaling_factor", 0.18215), config.get("shift_factor")
    return Latents(posterior="mean", scaled=False, scaling_factor=factor, shift=shift)


def siglip_shape(config: Config) -> FixedShape:
    return FixedShape(sizes=(_patches(config), config["hidden_size"]))


def clip_shape(config: Config) -> FixedShape:
    """The class token comes before the patches."""
    vision = config.get("vision_config") or config
    return FixedShape(sizes=(1 + _patches(vision), vision["hidden_size"]))


def _patches(config: Config) -> int:
    return int((config["image_size"] // config["patch_size"]) ** 2)


def ltx_shape(config: Config) -> LatentShape:
    """It follows from the blocks. The config's two ratios may be null, and diffusers then gets them wrong."""
    scales, kinds = config["spatio_temporal_scaling"], config["downsample_type"]
    halving = list(compress(kinds, repeat(scales) if isinstance(scales, bool) else scales))
    time = config["patch_size_t"] * 2 ** sum(kind != "spatial" for kind in halving)
    space = config["patch_size"] * 2 ** sum(kind != "temporal" for kind in halving)
    return LatentShape(channels=config["latent_channels"], time=time, space=space)


def ltx_text_shape(modality: str, max_tokens: int, config: Config) -> TokenShape:
    """From 2.3 on, video and audio have a projection each. 2.0 has one for both."""
    connectors = config["connectors"]
    width = f"{modality}_hidden_dim" if connectors.get("per_modality_projections") else "caption_channels"
    return TokenShape(width=connectors[width], max_tokens=max_tokens)


def ltx_sound_shape(config: Config) -> SoundShape:
    for key, value in LTX_SOUND.items():
        if config[key] != value:
            raise SettingsError(f"checkpoint: its audio_vae has {key} {config[key]}, and LTX-2's has {value}.")
    halved = 2 ** (len(config["ch_mult"]) - 1)
    channels, bins = config["latent_channels"], config["mel_bins"] // halved
    return SoundShape(channels=channels, bins=bins, rate=config["sample_rate"], hop=config["mel_hop_length"] * halved)


def ltx_sound_mean(config: Config) -> Latents:
    """There is a mean and a deviation for each pair of a channel and a bin."""
    shape, mean, std = ltx_sound_shape(config), config["latents_mean"], config["latents_std"]
    if len(mean) != shape.channels * shape.bins:
        raise SettingsError(
            f"checkpoint: its audio_vae has {len(mean)} means, for {shape.channels} channels of {shape.bins} bins."
        )
    return Latents(posterior="mean", scaled=False, scaling_factor=1.0, mean=mean, std=std, axes=(0, 2))
