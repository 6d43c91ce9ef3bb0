"""Writes a tiny checkpoint's weights again under the names that ComfyUI's files and the makers' own have."""

import json
import re

import safetensors.torch
import torch


def weights_in(folder):
    (path,) = folder.glob("*.safetensors")
    return safetensors.torch.load_file(path)


def save(path, weights):
    """As a pickle if the name says so."""
    weights = {name: tensor.clone().contiguous() for name, tensor in weights.items()}
    if path.suffix in (".pth", ".pt"):
        torch.save(weights, path)
    else:
        safetensors.torch.save_file(weights, path)
    return path


def _replaced(weights, *pairs):
    for old, new in pairs:
        weights = {re.sub(old, new, name): tensor for name, tensor in weights.items()}
    return weights


def wan_vae(folder):
    """Wan 2.1's has one list of layers in each half, and the 5B's a list for each block."""
    config = json.loads((folder / "config.json").read_text())
    count = config["num_res_blocks"]

    def in_one_list(found):
        return f"upsamples.{int(found[1]) * (count + 2) + (int(found[3]) if found[2] == 'resnets' else count + 1)}"

    nested = [
        (r"down_blocks\.(\d)\.resnets", r"downsamples.\1.downsamples"),
        (r"down_blocks\.(\d)\.downsampler", rf"downsamples.\1.downsamples.{count}"),
        (r"up_blocks\.(\d)\.resnets", r"upsamples.\1.upsamples"),
        (r"up_blocks\.(\d)\.upsampler", rf"upsamples.\1.upsamples.{count + 1}"),
    ]
    flat = [("down_blocks", "downsamples"), (r"up_blocks\.(\d)\.(resnets|upsamplers)\.(\d)", in_one_list)]
    return _replaced(
        weights_in(folder),
        *(nested if config.get("is_residual") else flat),
        *[(r"\.norm1\.", ".residual.0."), (r"\.conv1\.", ".residual.2."), (r"\.norm2\.", ".residual.3.")],
        *[(r"\.conv2\.", ".residual.6."), ("conv_shortcut", "shortcut"), ("conv_in", "conv1")],
        *[("mid_block.resnets.0", "middle.0"), ("mid_block.attentions.0", "middle.1")],
        *[("mid_block.resnets.1", "middle.2"), ("norm_out", "head.0"), ("conv_out", "head.2")],
        *[("^quant_conv", "conv1"), ("^post_quant_conv", "conv2")],
    )


def tencent_vae(folder):
    return _replaced(
        weights_in(folder),
        (r"_blocks\.(\d)\.resnets", r".\1.block"),
        (r"_blocks\.(\d)\.(down|up)samplers\.0", r".\1.\2sample"),
        (r"mid_block\.resnets\.(\d)", lambda found: f"mid.block_{int(found[1]) + 1}"),
        (r"mid_block\.attentions\.0\.(to_)?", "mid.attn_1."),
    )


def ldm_vae(folder):
    """Its decoder counts its blocks from the other end, and its attention is made of 1x1 convolutions."""
    weights = _replaced(
        tencent_vae(folder),
        (r"\.up\.(\d)", lambda found: f".up.{3 - int(found[1])}"),
        *[("conv_shortcut", "nin_shortcut"), ("conv_norm_out", "norm_out")],
        *[("group_norm", "norm"), (r"attn_1\.out\.0", "attn_1.proj_out")],
    )
    return {name: tensor[..., None, None] if tensor.ndim == 2 else tensor for name, tensor in weights.items()}


def wan_umt5(folder):
    return _replaced(
        {name: tensor for name, tensor in weights_in(folder).items() if "embed_tokens" not in name},
        *[("^shared", "token_embedding"), ("^encoder.final_layer_norm", "norm"), ("^encoder.block", "blocks")],
        ("layer.0.SelfAttention.relative_attention_bias", "pos_embedding.embedding"),
        *[("layer.0.SelfAttention", "attn"), ("layer.0.layer_norm", "norm1"), ("layer.1.layer_norm", "norm2")],
        *[("layer.1.DenseReluDense", "ffn"), ("wi_0", "gate.0"), ("wi_1", "fc1"), (r"\.wo\.", ".fc2.")],
    )


def comfy_umt5(folder):
    return weights_in(folder) | {"spiece_model": torch.arange(99, dtype=torch.uint8)}


def glyph_byt5(folder):
    return _replaced(weights_in(folder), ("^shared", "encoder.embed_tokens"), (r"^encoder\.", ""))


def comfy_qwen(folder):
    """The whole model, with its head and its vision tower."""
    weights = _replaced(weights_in(folder), (r"^(?!model\.|visual\.|lm_head\.)", "model."))
    return {"lm_head.weight": torch.ones(4, 4), "visual.merger.ln_q.weight": torch.ones(4)} | weights


def newer_qwen(folder):
    return _replaced(comfy_qwen(folder), (r"^model\.", "model.language_model."), ("^visual", "model.visual"))


def comfy_vision(folder):
    weights = _replaced(weights_in(folder), (r"^(?!vision_model|visual_projection)", "vision_model."))
    return weights | {"vision_model.embeddings.position_ids": torch.arange(5)[None]}


def wan_clip(folder):
    weights = _replaced(
        comfy_vision(folder),
        *[("^vision_model(.embeddings)?", "visual"), ("class_embedding", "cls_embedding")],
        *[("position_embedding.weight", "pos_embedding"), ("pre_layrnorm", "pre_norm")],
        *[("post_layernorm", "post_norm"), ("encoder.layers", "transformer"), ("layer_norm", "norm")],
        *[("self_attn.out_proj", "attn.proj"), ("fc1", "0"), ("fc2", "2"), ("visual_projection.weight", "visual.head")],
    )
    for name in [name for name in weights if "q_proj" in name]:
        parts = [weights.pop(name.replace("q_proj", f"{letter}_proj")) for letter in "qkv"]
        weights[name.replace("self_attn.q_proj", "attn.to_qkv")] = torch.cat(parts)
    del weights["visual.position_ids"]
    weights["visual.cls_embedding"] = weights["visual.cls_embedding"][None, None]
    weights["visual.pos_embedding"] = weights["visual.pos_embedding"][None]
    return weights | {"log_scale": torch.ones(()), "textual.token_embedding.weight": torch.ones(4, 4)}


def in_scaled_fp8(weights, factor_name):
    """Gives the file's tensors, and the float32 weights that they stand for."""
    is_first_kind = factor_name == "scale_weight"
    stored, meant = {"scaled_fp8": torch.zeros(0, dtype=torch.float8_e4m3fn)} if is_first_kind else {}, dict(weights)
    for name, weight in weights.items():
        if weight.ndim == 2 and re.search(r"(block|layers)\.\d", name):
            layer, factor = name.removesuffix("weight"), weight.abs().max() / 448
            stored |= {name: (weight / factor).to(torch.float8_e4m3fn), layer + factor_name: factor}
            note = torch.tensor(list(b'{"format": "float8_e4m3fn"}'), dtype=torch.uint8)
            stored |= {f"{layer}scale_input": factor} if is_first_kind else {f"{layer}comfy_quant": note}
            meant[name] = stored[name].float() * factor
    return weights | stored, meant
