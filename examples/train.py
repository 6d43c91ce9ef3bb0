"""Train a tiny HunyuanVideo 1.5 transformer by flow matching. It needs latentprep and diffusers.

    python examples/train.py OUTPUT [--version N] [--epochs 10] [--checkpoint FILE]

With --checkpoint, the weights and the loader's place are saved as it goes, and a second call carries on from there.
"""

import argparse
import json
import statistics
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from diffusers import HunyuanVideo15Transformer3DModel

import latentprep

SAVE_EVERY = 100  # steps
IMAGE_WIDTH = 8


def tiny_model(batch: dict[str, Any]) -> Any:
    channels = batch["vae_latent"].shape[1]
    return HunyuanVideo15Transformer3DModel(
        in_channels=2 * channels + 1,
        out_channels=channels,
        text_embed_dim=batch["text_embedding"].shape[2],
        text_embed_2_dim=batch["text_embedding_2"].shape[2],
        image_embed_dim=IMAGE_WIDTH,
        num_layers=1,
        num_refiner_layers=1,
        num_attention_heads=8,
        attention_head_dim=16,
        rope_axes_dim=(4, 6, 6),
        task_type="t2v",
    )


def loss_of(model: Any, batch: dict[str, Any], scaling_factor: float) -> torch.Tensor:
    latent = batch["vae_latent"].float() * scaling_factor
    noise, level = torch.randn_like(latent), torch.rand(len(latent))
    noisy = latent.lerp(noise, level.view(-1, 1, 1, 1, 1))
    # Text to video has no first frame: its latent, its mask and its image embedding are zeros.
    (velocity,) = model(
        hidden_states=torch.cat([noisy, torch.zeros_like(noisy), torch.zeros_like(noisy[:, :1])], dim=1),
        timestep=level * 1000,
        encoder_hidden_states=batch["text_embedding"].float(),
        encoder_attention_mask=batch["text_attention_mask"],
        encoder_hidden_states_2=batch["text_embedding_2"].float(),
        encoder_attention_mask_2=batch["text_attention_mask_2"],
        image_embeds=torch.zeros(len(latent), 1, IMAGE_WIDTH),
        return_dict=False,
    )
    return torch.nn.functional.mse_loss(velocity, noise - latent)


def save(path: Path, model: Any, state: dict[str, Any]) -> None:
    safetensors.torch.save_file(model.state_dict(), f"{path}.new", {"loader": json.dumps(state)})
    Path(f"{path}.new").replace(path)


def train(output: str, version: int | None, epochs: int, checkpoint: Path | None) -> None:
    weights, state = None, None
    if checkpoint and checkpoint.exists():
        with safetensors.safe_open(checkpoint, "pt") as file:
            state = json.loads(file.metadata()["loader"])
        weights, version = safetensors.torch.load_file(checkpoint), version or state["version"]

    loader = latentprep.dataloader(output, version=version, batch_size=2, leftovers="pad", cfg_rate=0.1)
    torch.manual_seed(0)
    if "text_embedding_2" not in (first := next(iter(loader))):
        raise SystemExit(f"{output} has no ByT5 embeddings. This example needs a HunyuanVideo 1.5 dataset.")
    model = tiny_model(first)
    loader.set_epoch(0)
    if state:
        model.load_state_dict(weights)
        loader.load_state_dict(state)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)

    for epoch in range(loader.epoch, epochs):
        losses = []
        for batch in loader:
            loss = loss_of(model, batch, loader.scaling_factor or 1.03682)  # imported latents do not say
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
            if checkpoint and len(losses) % SAVE_EVERY == 0:
                save(checkpoint, model, loader.state_dict())
        if checkpoint:
            save(checkpoint, model, loader.state_dict())
        if losses:
            print(f"version {loader.version}, epoch {epoch}: loss {statistics.mean(losses):.4f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("output")
    parser.add_argument("--version", type=int)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--checkpoint", type=Path)
    train(**vars(parser.parse_args()))
