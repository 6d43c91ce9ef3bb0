"""Trains a LoRA for one epoch on each of some caches, with DiffSynth's own dataset, loss and tiny transformers.

It takes a JSON list of [recipe, folder, LoRA modules], and prints what each step did.
"""

import json
import sys
from importlib import import_module
from pathlib import Path

import torch

INSTALLED = Path(__file__).parents[2] / ".tools" / "diffsynth"


def wan(recipe, caption):
    from diffsynth.models.wan_video_dit import MLP, WanModel
    from diffsynth.pipelines.wan_video import WanVideoPipeline

    channels, is_5b, has_clip = (48 if recipe.endswith("5b") else 16), recipe.endswith("5b"), recipe == "wan-2.1-i2v"
    dit = WanModel(
        **{"dim": 48, "ffn_dim": 32, "freq_dim": 16, "num_heads": 2, "num_layers": 1, "eps": 1e-6},
        in_dim=36 if recipe.endswith("-i2v") else channels,
        out_dim=channels,
        text_dim=48,
        patch_size=(1, 2, 2),
        has_image_input=has_clip,
        seperated_timestep=is_5b,
    )
    if has_clip:
        dit.img_emb = MLP(32, 48)  # its width is fixed at the real CLIP's
    return WanVideoPipeline, dit


def qwen_image(recipe, caption):
    from diffsynth.pipelines.qwen_image import QwenImagePipeline

    parts = import_module("diffsynth.models.qwen_image_dit")
    with torch.device("meta"):  # its sizes are fixed at the real model's, so every layer is replaced
        dit = parts.QwenImageDiT(num_layers=0)
    width = caption["prompt_emb"].shape[-1]
    dit.pos_embed = parts.QwenEmbedRope(theta=10000, axes_dim=[4, 6, 6], scale_rope=True)
    dit.time_text_embed = parts.TimestepEmbeddings(256, 32, diffusers_compatible_format=True, scale=1000)
    dit.txt_norm, dit.norm_out = parts.RMSNorm(width, eps=1e-6), parts.AdaLayerNorm(32, single=True)
    dit.img_in, dit.txt_in, dit.proj_out = (torch.nn.Linear(*sizes) for sizes in [(64, 32), (width, 32), (32, 64)])
    dit.transformer_blocks.append(parts.QwenImageTransformerBlock(dim=32, num_attention_heads=2, attention_head_dim=16))
    return QwenImagePipeline, dit


def z_image(recipe, caption):
    from diffsynth.models.z_image_dit import ZImageDiT
    from diffsynth.pipelines.z_image import ZImagePipeline

    sizes = {"dim": 32, "n_layers": 1, "n_refiner_layers": 1, "n_heads": 2, "n_kv_heads": 2, "axes_dims": [4, 6, 6]}
    dit = ZImageDiT(**sizes, cap_feat_dim=caption["prompt_embeds"][0].shape[-1])
    for token in (dit.x_pad_token, dit.cap_pad_token):  # they come uninitialised
        torch.nn.init.zeros_(token)
    return ZImagePipeline, dit


def epoch(recipe, folder, modules):
    from diffsynth.core import UnifiedDataset
    from diffsynth.diffusion import DiffusionTrainingModule, FlowMatchSFTLoss

    torch.manual_seed(0)
    dataset, trainer = UnifiedDataset(base_path=folder), DiffusionTrainingModule()
    kind, dit = {"qwen-image": qwen_image, "z-image": z_image}.get(recipe, wan)(recipe, dataset[0][1])
    pipe = kind(device="cpu", torch_dtype=torch.bfloat16)
    pipe.dit = dit.to(pipe.torch_dtype)
    trainer.switch_pipe_to_training_mode(pipe, lora_base_model="dit", lora_target_modules=modules, lora_rank=4)
    weights = [weight for weight in pipe.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, lr=1e-3, weight_decay=0)
    for item in torch.utils.data.DataLoader(dataset, collate_fn=lambda items: items[0]):
        shared, caption, _ = trainer.transfer_data_to_device(item, pipe.device, pipe.torch_dtype)
        before, loss = torch.nn.utils.parameters_to_vector(weights), FlowMatchSFTLoss(pipe, **shared, **caption)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        first, end = (int(1000 * shared.get(f"{name}_timestep_boundary", n)) for n, name in enumerate(["min", "max"]))
        yield {
            "loss": loss.item(),
            "has_learnt": bool((torch.nn.utils.parameters_to_vector(weights) - before).abs().max() > 0),
            "timesteps": pipe.scheduler.timesteps[[end - 1, first]].tolist(),
        }


if __name__ == "__main__":
    assert INSTALLED.is_dir(), "`make test` installs DiffSynth"
    sys.path[0] = str(INSTALLED)
    print(json.dumps([list(epoch(*job)) for job in json.loads(sys.argv[1])]))
