"""What each encoder takes from the checkpoint. It is all read as data."""

import ast
from collections.abc import Sequence
from pathlib import Path

from latentprep.encoders.files import STAND_IN_MARK, Config, Fetch, Part, read_json, require
from latentprep.encoders.hunyuan_image_3.sizes import CELL, buckets
from latentprep.schema.errors import SettingsError

CONFIG, GENERATION, TOKENIZER = "config.json", "generation_config.json", "tokenizer.json"
INDEX, PROMPTS = "model.safetensors.index.json", "system_prompt.py"
VAE_PREFIX = "vae.encoder."
# Each preset's name in system_prompt.py. The texts are under Tencent's licence, so they are not repeated here.
PRESETS = {
    "en_vanilla": "t2i_system_prompt_en_vanilla",
    "en_recaption": "t2i_system_prompt_en_recaption",
    "en_think_recaption": "t2i_system_prompt_en_think_recaption",
    "en_unified": "unified_system_prompt_en",
}
_NEEDED = "<|startoftext|> <pad> <cfg> <boi> <eoi> <img> <timestep> <joint_img_sep> <answer> </answer>"
_NEEDED += " <think> </think> <recaption> </recaption>"


class _AtTheTop:
    folders = ("",)


class VaeFiles(_AtTheTop):
    def select(self, names: Sequence[str], fetch: Fetch) -> Part:
        """Picks only the shards that hold the encoder, out of more than 150 GB."""
        require(names, [CONFIG, INDEX])
        config, shards = _section(fetch, "vae"), vae_shards(fetch(INDEX))
        _require_values(config, ffactor_spatial=CELL, ffactor_temporal=4, downsample_match_channel=True)
        if missing := {"latent_channels", "scaling_factor"} - config.keys():
            raise SettingsError(f"checkpoint: its {CONFIG} has no vae.{min(missing)}.")
        if config.get("shift_factor"):
            raise SettingsError(f"checkpoint: its {CONFIG} sets vae.shift_factor, which no released model does.")
        require(names, shards or [f"{VAE_PREFIX}* in its {INDEX}"])
        hashed = (*shards, *([STAND_IN_MARK] if STAND_IN_MARK in names else []))
        return Part(hashed=hashed, config=config, config_files=(CONFIG, INDEX))


class VitFiles(_AtTheTop):
    def select(self, names: Sequence[str], fetch: Fetch) -> Part:
        require(names, [CONFIG])
        config = _section(fetch, "vit_processor")
        _require_values(config, patch_size=CELL, image_mean=[0.5] * 3, image_std=[0.5] * 3, resample=2)
        return Part(hashed=(), config={"max_num_patches": config.get("max_num_patches", 1024)}, config_files=(CONFIG,))


class TokenFiles(_AtTheTop):
    def select(self, names: Sequence[str], fetch: Fetch) -> Part:
        require(names, [CONFIG, TOKENIZER])
        model, generation = read_json(fetch(CONFIG)), read_json(fetch(GENERATION)) if GENERATION in names else {}
        _require_values(model, cond_image_type="vae_vit", cond_token_attn_type="joint_full")
        special = {token["content"]: token["id"] for token in read_json(fetch(TOKENIZER)).get("added_tokens", ())}
        base = model.get("image_base_size", 1024)
        config = {
            "base_size": base,
            "extra_buckets": base == 1024 and "<img_ratio_33>" in special,
            "guidance": bool(model.get("cfg_distilled")),
            "timestep_r": bool(model.get("use_meanflow")),
            "rope_dim": model.get("attention_head_dim", 128),
            "rope_theta": float(model.get("rope_theta", 10_000)),
            "template": generation.get("sequence_template", "pretrain"),
            "drop_think": generation.get("drop_think", False),
            "max_length": generation.get("max_length", 22_800),
            "presets": sorted(system_prompts(fetch(PROMPTS))) if PROMPTS in names else [],
            "special": special,
        }
        ratios = (f"<img_ratio_{n}>" for n in range(len(buckets(base, config["extra_buckets"]))))
        markers = (f"<{name}>" for name in ("guidance", "timestep_r") if config[name])
        if missing := [
            name for name in (*_NEEDED.split(), f"<img_size_{base}>", *ratios, *markers) if name not in special
        ]:
            raise SettingsError(f"checkpoint: its {TOKENIZER} has no token {missing[0]}. Is it HunyuanImage-3's?")
        hashed = tuple(name for name in (TOKENIZER, PROMPTS) if name in names)
        return Part(hashed=hashed, config=config, config_files=tuple(n for n in (CONFIG, GENERATION) if n in names))


def vae_shards(index: Path) -> list[str]:
    return sorted(
        {shard for key, shard in read_json(index).get("weight_map", {}).items() if key.startswith(VAE_PREFIX)}
    )


def system_prompts(source: Path) -> dict[str, str]:
    """Reads the system prompts by preset, from a Python file that is parsed and never run."""
    try:
        statements = ast.parse(source.read_bytes()).body
    except (SyntaxError, ValueError) as error:
        raise SettingsError(f"{source} cannot be parsed: {error}.") from None
    texts = {}
    for statement in statements:
        match statement:
            case ast.Assign(targets=[ast.Name(id=name)], value=ast.Constant(value=str(text))):
                texts[name] = text.strip()
    return {preset: texts[name] for preset, name in PRESETS.items() if name in texts}


def _section(fetch: Fetch, name: str) -> Config:
    if not isinstance(section := read_json(fetch(CONFIG)).get(name), dict):
        raise SettingsError(f"checkpoint: its {CONFIG} has no {name!r}. Is it HunyuanImage-3's?")
    return section


def _require_values(config: Config, **supported: object) -> None:
    """Refuses a config whose values are not those of the released models. An absent key counts as right."""
    for key, value in supported.items():
        if config.get(key, value) != value:
            raise SettingsError(f"checkpoint: its {CONFIG} sets {key} to {config[key]!r}. Only {value!r} is supported.")
