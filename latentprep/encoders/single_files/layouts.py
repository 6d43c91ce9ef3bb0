"""How each model's single files name their weights, and how to tell one model's file from another's.

A renaming leaves the names of diffusers and transformers as they are, so a file may have those too.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import diffusers
import transformers
from diffusers.loaders.single_file_utils import convert_ldm_vae_checkpoint, convert_wan_vae_to_diffusers

from latentprep.encoders.files import Config
from latentprep.encoders.language_models import LANGUAGE_MODEL_PREFIX, language_config
from latentprep.encoders.single_files.reading import Weights

Rules = Sequence[tuple[str, str]]  # regular expressions and their replacements, applied in order


@dataclass(frozen=True)
class Layout:
    name: str  # as it stands in a sentence
    build: Callable[[Path], Any]  # makes the model that a folder's config.json describes
    rename: Callable[[Weights, Config], Weights]  # gives the weights under that model's names
    unused: str = r"$^"  # matches the names of what the encoder never reads, which may or may not be in a file


def _renamed(rules: Rules, weights: Weights, config: Config) -> Weights:
    renamed = {}
    for name, weight in weights.items():
        for pattern, replacement in rules:
            name = re.sub(pattern, replacement, name)
        renamed[name] = weight
    return renamed


def _from_diffusers(model_class: Any, folder: Path) -> Any:
    return model_class.from_config(model_class.load_config(folder))


def _from_transformers(model_class: Any, folder: Path) -> Any:
    return model_class(model_class.config_class.from_pretrained(folder))


def _language_model(folder: Path) -> Any:
    return transformers.AutoModel.from_config(language_config(folder), trust_remote_code=False)


def _wan_vae(weights: Weights, config: Config) -> Weights:
    """diffusers' converter knows neither the 5B's nested blocks, nor a decoder of another depth than the real one."""
    resnets = config["num_res_blocks"]
    rules = [
        (rf"^(encoder\.down_blocks\.\d+)\.downsamples\.{resnets}\.", r"\1.downsampler."),
        (rf"^decoder\.upsamples\.(\d+)\.upsamples\.{resnets + 1}\.", r"decoder.up_blocks.\1.upsampler."),
        (r"^(encoder\.down_blocks\.\d+)\.downsamples\.", r"\1.resnets."),
        (r"^decoder\.upsamples\.(\d+)\.upsamples\.", r"decoder.up_blocks.\1.resnets."),
    ]
    for block in range(len(config["dim_mult"])):  # Wan 2.1 numbers all the decoder's layers in one row
        for place, layer in enumerate([*(f"resnets.{number}" for number in range(resnets + 1)), "upsamplers.0"]):
            rules += [
                (rf"^decoder\.upsamples\.{block * (resnets + 2) + place}\.", f"decoder.up_blocks.{block}.{layer}.")
            ]
    within = {"residual.0": "norm1", "residual.2": "conv1", "residual.3": "norm2", "residual.6": "conv2"}
    rules += [(rf"\.{old}\.", f".{new}.") for old, new in (within | {"shortcut": "conv_shortcut"}).items()]
    ups = {name: weight for name, weight in weights.items() if name.startswith("decoder.upsamples.")}
    converted = convert_wan_vae_to_diffusers({name: weights[name] for name in weights.keys() - ups.keys()})
    return _renamed(rules, converted | ups, config)


def _image_vae(weights: Weights, config: Config) -> Weights:
    if "encoder.norm_out.weight" not in weights:  # diffusers' names, perhaps those of its first releases
        early = {"query": "to_q", "key": "to_k", "value": "to_v", "proj_attn": "to_out.0"}
        return _renamed([(rf"\.{old}\.", f".{new}.") for old, new in early.items()], weights, config)
    # The converter drops what it does not know. Once attention's 1x1 kernels are matrices it changes no tensor, so
    # those that it has dropped can be told.
    weights = {name: w.flatten(1) if ".attn_1." in name and w.ndim == 4 else w for name, w in weights.items()}
    converted: Weights = convert_ldm_vae_checkpoint(weights, config)
    taken = set(map(id, converted.values()))
    return converted | {name: weight for name, weight in weights.items() if id(weight) not in taken}


_TENCENT_VAE = [
    (r"\.(down|up)\.(\d+)\.block\.", r".\1_blocks.\2.resnets."),
    (r"\.(down|up)\.(\d+)\.\1sample\.", r".\1_blocks.\2.\1samplers.0."),
    (r"\.mid\.block_1\.", ".mid_block.resnets.0."),
    (r"\.mid\.block_2\.", ".mid_block.resnets.1."),
    (r"\.mid\.attn_1\.([qkv])\.", r".mid_block.attentions.0.to_\1."),
    (r"\.mid\.attn_1\.", ".mid_block.attentions.0."),
    (r"\.nin_shortcut\.", ".conv_shortcut."),
]

_T5 = [
    # Wan's own UMT5.
    (r"^token_embedding\.", "shared."),
    (r"^norm\.", "encoder.final_layer_norm."),
    (r"^blocks\.(\d+)\.", r"encoder.block.\1.layer."),
    (r"\.layer\.norm1\.", ".layer.0.layer_norm."),
    (r"\.layer\.norm2\.", ".layer.1.layer_norm."),
    (r"\.layer\.attn\.", ".layer.0.SelfAttention."),
    (r"\.layer\.pos_embedding\.embedding\.", ".layer.0.SelfAttention.relative_attention_bias."),
    (r"\.layer\.ffn\.gate\.0\.", ".layer.1.DenseReluDense.wi_0."),
    (r"\.layer\.ffn\.fc1\.", ".layer.1.DenseReluDense.wi_1."),
    (r"\.layer\.ffn\.fc2\.", ".layer.1.DenseReluDense.wo."),
    # Glyph-SDXL-v2's ByT5, which HunyuanVideo 1.5 uses.
    (r"^(module\.text_tower\.encoder\.)?(?=block\.|embed_tokens\.|final_layer_norm\.)", "encoder."),
]


def _t5(weights: Weights, config: Config) -> Weights:
    """The embedding has two names, of which a file may have either."""
    renamed, names = _renamed(_T5, weights, config), ("shared.weight", "encoder.embed_tokens.weight")
    return {name: renamed[other] for name in names for other in names if other in renamed} | renamed


_VISION_PREFIX = (r"^vision_model\.", "")
_WAN_CLIP = [
    (r"^visual\.cls_embedding", "embeddings.class_embedding"),
    (r"^visual\.pos_embedding", "embeddings.position_embedding.weight"),
    (r"^visual\.patch_embedding\.", "embeddings.patch_embedding."),
    (r"^visual\.pre_norm\.", "pre_layrnorm."),  # so spelt
    (r"^visual\.post_norm\.", "post_layernorm."),
    (r"^visual\.transformer\.", "encoder.layers."),
    (r"(\d)\.norm([12])\.", r"\1.layer_norm\2."),
    (r"\.attn\.proj\.", ".self_attn.out_proj."),
    (r"\.mlp\.0\.", ".mlp.fc1."),
    (r"\.mlp\.2\.", ".mlp.fc2."),
]


def _clip(weights: Weights, config: Config) -> Weights:
    """Wan's own file has a batch axis on two embeddings, and one matrix for attention's three."""
    renamed: Weights = {}
    for name, weight in _renamed([_VISION_PREFIX, *_WAN_CLIP], weights, config).items():
        if ".attn.to_qkv." in name:
            parts = zip("qkv", weight.tensor_split(3), strict=True)
            renamed |= {name.replace("attn.to_qkv", f"self_attn.{letter}_proj"): part for letter, part in parts}
        else:
            renamed[name] = weight.squeeze((0, 1)) if name.startswith("embeddings.") and weight.ndim == 3 else weight
    return renamed


WAN_VAE = Layout("Wan 2.1's or Qwen-Image's VAE", partial(_from_diffusers, diffusers.AutoencoderKLWan), rename=_wan_vae)
WAN_5B_VAE = replace(WAN_VAE, name="Wan 2.2's VAE for the 5B model")
HUNYUAN_VIDEO_VAE = Layout(
    "HunyuanVideo 1.5's VAE",
    partial(_from_diffusers, diffusers.AutoencoderKLHunyuanVideo15),
    rename=partial(_renamed, _TENCENT_VAE),
)
IMAGE_VAE = Layout(
    "the VAE of Z-Image, FLUX.1 or Stable Diffusion", partial(_from_diffusers, diffusers.AutoencoderKL), _image_vae
)
UMT5 = Layout(
    "UMT5",
    partial(_from_transformers, transformers.UMT5EncoderModel),
    rename=_t5,
    unused=r"^(spiece_model$|decoder\.|lm_head\.)",
)
BYT5 = Layout(
    "ByT5",
    partial(_from_transformers, transformers.T5EncoderModel),
    rename=_t5,
    unused=r"^(decoder\.|lm_head\.|module\.(?!text_tower\.encoder\.))",
)
QWEN_VL = Layout(
    "Qwen2.5-VL",
    _language_model,
    rename=partial(_renamed, [(LANGUAGE_MODEL_PREFIX, "")]),
    unused=r"^((model\.)?visual\.|lm_head\.)",
)
QWEN_3 = replace(QWEN_VL, name="Qwen3", unused=r"^(model\.)?lm_head\.")
SIGLIP = Layout(
    "SigLIP",
    partial(_from_transformers, transformers.SiglipVisionModel),
    rename=partial(_renamed, [_VISION_PREFIX]),
    unused=r"^((vision_model\.)?head\.|text_model\.|logit_)|position_ids$",
)
CLIP = Layout(
    "CLIP's vision model",
    partial(_from_transformers, transformers.CLIPVisionModel),
    rename=_clip,
    unused=r"^(textual\.|text_model\.|visual\.head$|log(it)?_scale$|(visual|text)_projection\.)|position_ids$",
)

# A name among a file's weights that gives the model away. The first that matches counts.
_SIGNS = {
    r"lora[_.](up|down|A|B)\b": "a LoRA",
    r"^(model\.)?diffusion_model\.|^(double_blocks|transformer_blocks|noise_refiner|time_embedding)\.": (
        "a diffusion model, which latentprep has no use for"
    ),
    r"per_channel_statistics|^latents_mean$": "one of LTX's VAEs",
    r"^bn\.running_mean": "FLUX.2's VAE",
    r"^encoder\.(downsamples\.0\.downsamples|down_blocks\.0\.downsampler)\.": WAN_5B_VAE.name,
    r"^encoder\.(head\.0|down_blocks\.0\.norm1)\.gamma": WAN_VAE.name,
    r"^encoder\.(down\.0\.block|down_blocks\.0\.resnets)\.0\.norm1\.gamma": HUNYUAN_VIDEO_VAE.name,
    r"^encoder\.conv_in\.conv\.weight": "the VAE of HunyuanVideo 1.0 or another video model",
    r"^encoder\.(conv_)?norm_out\.weight": IMAGE_VAE.name,
    r"^blocks\.0\.pos_embedding\.|block\.1\.layer\.0\.SelfAttention\.relative_attention_bias": UMT5.name,
    r"block\.0\.layer\.0\.SelfAttention\.": "a T5, such as T5-XXL or ByT5",
    r"\.pre_feedforward_layernorm\.": "Gemma",
    r"\.deepstack_merger_list\.": "Qwen3-VL",
    r"layers\.0\.self_attn\.q_norm\.": QWEN_3.name,
    r"class_embedding$|^visual\.cls_embedding": CLIP.name,
    r"embeddings\.patch_embedding\.bias": SIGLIP.name,
    r"^text_model\.": "CLIP's text model",
    r"layers\.0\.self_attn\.q_proj\.bias": QWEN_VL.name,
    r"layers\.0\.self_attn\.q_proj\.weight": "a Llama or a Mistral",
}


def recognise(names: Iterable[str]) -> str | None:
    """Says which model has weights of these names."""
    lines = "\n".join(names)
    return next((model for sign, model in _SIGNS.items() if re.search(sign, lines, re.MULTILINE)), None)
