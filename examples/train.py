"""Train a LoRA for Wan by flow matching, straight from a dataset's output. It needs latentprep, diffusers and peft.

    accelerate launch examples/train.py s3://datasets/signs loras/signs
    torchrun --nproc-per-node 8 examples/train.py s3://datasets/signs loras/signs --model MODEL

It takes any of the Wan recipes, and loads only the transformer. The same command goes on from the folder's checkpoint,
exactly as if the job had never stopped. At its end it prints the call that loads the LoRA into diffusers.
"""

import argparse
import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.torch
import torch
from accelerate import Accelerator
from diffusers import WanTransformer3DModel
from peft import LoraConfig, get_peft_model_state_dict, set_peft_model_state_dict

import latentprep

TEXT_LENGTH = 512  # Wan attends to the zeros that pad a caption, so their number matters
LORA_MODULES = ["to_q", "to_k", "to_v", "to_out.0", "ffn.net.0.proj", "ffn.net.2"]
CHECKPOINT, CHECKPOINT_FORMAT = "checkpoint.pt", 1
# A job may go on with other values of these, since they do not change what a step does.
FREE_TO_CHANGE = {"output", "folder", "version", "steps", "save_every", "log_every", "workers"}


class Family(NamedTuple):
    model: str
    shift: float
    handover: float | None = None  # the noise level below which the second expert takes over


FAMILIES = {
    "wan-2.1": Family("Wan-AI/Wan2.1-T2V-1.3B-Diffusers", 3.0),
    "wan-2.1-i2v": Family("Wan-AI/Wan2.1-I2V-14B-480P-Diffusers", 3.0),
    "wan-2.2": Family("Wan-AI/Wan2.2-T2V-A14B-Diffusers", 5.0, 0.875),
    "wan-2.2-i2v": Family("Wan-AI/Wan2.2-I2V-A14B-Diffusers", 5.0, 0.9),
    "wan-2.2-ti2v-5b": Family("Wan-AI/Wan2.2-TI2V-5B-Diffusers", 5.0),
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("output", help="the dataset's output: a folder or s3://")
    add("folder", type=Path, help="for the LoRA and its checkpoint. Every machine of a job must see it")
    add("--version", type=int, help="default: the checkpoint's, or the newest")
    add("--model", help="a hub id or folder in diffusers' layout. Default: the recipe's")
    add("--tiny", action="store_true", help="train a small random transformer instead, to try the job out")
    add("--expert", choices=["high-noise", "low-noise"], help="which of Wan 2.2's two transformers to train")
    add("--steps", type=int, default=2000)
    add("--batch-size", type=int, default=1, help="for each GPU")
    add("--accumulate", type=int, default=1, help="batches in a step")
    add("--rank", type=int, default=32, help="the LoRA's")
    add("--learning-rate", type=float, default=1e-4)
    add("--warm-up", type=int, default=100, help="steps over which the learning rate rises")
    add("--shift", type=float, help="above 1, more steps train on high noise. Default: the recipe's")
    add("--caption-dropout", type=float, default=0.1)
    add("--seed", type=int, default=0)
    add("--save-every", type=int, default=250, help="steps")
    add("--log-every", type=int, default=10, help="steps")
    add("--workers", type=int, default=2, help="processes that read ahead, for each GPU")
    settings = parser.parse_args()
    for name in ("steps", "accumulate", "rank", "save_every", "log_every"):
        if getattr(settings, name) < 1:
            parser.error(f"--{name.replace('_', '-')} must be at least 1")
    return settings


def open_loader(settings: argparse.Namespace, version: int | None) -> Any:
    return latentprep.dataloader(
        settings.output,
        version=version,
        batch_size=settings.batch_size,
        num_workers=settings.workers,
        persistent_workers=settings.workers > 0,
        seed=settings.seed,
        leftovers="pad",
        normalize=True,
        text_length=TEXT_LENGTH,
        cfg_rate=settings.caption_dropout,
        empty_caption=True,
    )


def sizes_for(row: dict[str, Any]) -> dict[str, int | None]:
    """What the config of a transformer for such rows must say."""
    channels = len(row["vae_latent"])
    return {
        "in_channels": 2 * channels + 4 if "first_frame_latent" in row else channels,
        "out_channels": channels,
        "text_dim": row["text_embedding"].shape[-1],
        "image_dim": row["clip_feature"].shape[-1] if "clip_feature" in row else None,
    }


def load_transformer(settings: argparse.Namespace, family: Family, row: dict[str, Any], dtype: torch.dtype) -> Any:
    sizes = sizes_for(row)
    if settings.tiny:
        small = {"num_layers": 1, "num_attention_heads": 4, "attention_head_dim": 24, "ffn_dim": 96, "freq_dim": 32}
        return WanTransformer3DModel(**sizes, **small, added_kv_proj_dim=96 if sizes["image_dim"] else None)
    model = settings.model or family.model
    subfolder = "transformer_2" if settings.expert == "low-noise" else "transformer"
    config = WanTransformer3DModel.load_config(model, subfolder=subfolder)  # before tens of gigabytes are downloaded
    for name, size in sizes.items():
        if config.get(name) != size:
            raise SystemExit(f"{model} has {name}={config.get(name)}, but this dataset is for a model with {size}.")
    return WanTransformer3DModel.from_pretrained(model, subfolder=subfolder, torch_dtype=dtype)


def add_lora(transformer: Any, rank: int) -> list[torch.nn.Parameter]:
    """Gives the weights to train, which are in float32 whatever the frozen ones are in."""
    transformer.requires_grad_(False)
    transformer.add_adapter(LoraConfig(r=rank, lora_alpha=rank, target_modules=LORA_MODULES))
    transformer.enable_gradient_checkpointing()
    weights = [weight for weight in transformer.parameters() if weight.requires_grad]
    for weight in weights:
        weight.data = weight.data.float()
    return weights


def noise_levels(count: int, shift: float, span: tuple[float, float], generator: torch.Generator) -> torch.Tensor:
    """Draws from the part of the shifted schedule that lies within `span`. 0 is a clean latent, and 1 is noise."""
    least, most = (level / (shift - (shift - 1) * level) for level in span)
    even = least + (most - least) * torch.rand(count, generator=generator)
    return shift * even / (1 + (shift - 1) * even)


def loss_of(transformer: Any, batch: dict[str, Any], noise: torch.Tensor, levels: torch.Tensor) -> torch.Tensor:
    """The model is given a point on the line from latent to noise, and must find the line's direction."""
    latent = batch["vae_latent"].float()  # [B, C, t, h, w], normalised
    given = latent.lerp(noise, levels.view(-1, 1, 1, 1, 1))
    if "first_frame_latent" in batch:
        mask = torch.zeros_like(given[:, :4])
        mask[:, :, 0] = 1
        given = torch.cat([given, mask, batch["first_frame_latent"].float()], dim=1)
    (velocity,) = transformer(
        hidden_states=given,
        timestep=levels * 1000,
        encoder_hidden_states=batch["text_embedding"].float(),
        encoder_hidden_states_image=batch["clip_feature"].float() if "clip_feature" in batch else None,
        return_dict=False,
    )
    return torch.nn.functional.mse_loss(velocity.float(), noise - latent)


def endless(loader: Any, device: torch.device) -> Iterator[dict[str, Any]]:
    while True:
        for batch in loader:
            yield {name: value.to(device) for name, value in batch.items() if isinstance(value, torch.Tensor)}


def fixed_settings(settings: argparse.Namespace) -> dict[str, Any]:
    return {name: value for name, value in vars(settings).items() if name not in FREE_TO_CHANGE}


def read_checkpoint(settings: argparse.Namespace) -> dict[str, Any] | None:
    if not (path := settings.folder / CHECKPOINT).exists():
        return None
    saved: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True)
    if saved.get("format") != CHECKPOINT_FORMAT:
        raise SystemExit(f"{path} is not a checkpoint of this script. Give another folder.")
    for name, value in fixed_settings(settings).items():
        if (was := saved["settings"].get(name)) != value:
            raise SystemExit(f"{path} was trained with {name}={was}, not {value}. Give that again, or another folder.")
    return saved


def save(folder: Path, checkpoint: dict[str, Any]) -> None:
    """Each file takes its place whole, so a job that is killed here still has its last checkpoint."""
    folder.mkdir(parents=True, exist_ok=True)
    lora = {f"transformer.{name}": weight for name, weight in checkpoint["lora"].items()}
    safetensors.torch.save_file(lora, partial := folder / "saving")
    partial.replace(folder / "pytorch_lora_weights.safetensors")
    with partial.open("wb") as file:
        torch.save(checkpoint, file)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(folder / CHECKPOINT)


def family_and_span(recipe: str | None, expert: str | None) -> tuple[Family, tuple[float, float]]:
    """The span is that of the noise levels to train on."""
    if recipe not in FAMILIES:
        raise SystemExit(f"This job trains Wan, and the dataset's recipe is {recipe}. It takes: {', '.join(FAMILIES)}.")
    family = FAMILIES[recipe]
    if family.handover is None:
        if expert:
            raise SystemExit(f"{recipe} has one transformer. Leave out --expert.")
        return family, (0.0, 1.0)
    if not expert:
        raise SystemExit(f"{recipe} has two transformers. Give --expert high-noise, and in another folder low-noise.")
    return family, (family.handover, 1.0) if expert == "high-noise" else (0.0, family.handover)


def train(settings: argparse.Namespace) -> None:
    has_gpu = torch.cuda.is_available()
    accelerator = Accelerator(mixed_precision="bf16" if has_gpu else "no", cpu=not has_gpu)
    saved = read_checkpoint(settings)
    data = latentprep.open_dataset(settings.output, settings.version or (saved and saved["loader"]["version"]) or None)
    family, span = family_and_span(data.recipe, settings.expert)
    # A refresh may publish while the ranks start, so all take the oldest version that one of them has found.
    version = int(accelerator.gather(torch.tensor([data.version or 0], device=accelerator.device)).min())
    loader = open_loader(settings, version or None)  # it deals the rows to the ranks itself, so it is not prepared

    torch.manual_seed(settings.seed)
    transformer = load_transformer(settings, family, data[0], torch.bfloat16 if has_gpu else torch.float32)
    weights = add_lora(transformer.to(accelerator.device), settings.rank)
    optimizer = torch.optim.AdamW(weights, weight_decay=1e-2)
    if saved:
        loader.load_state_dict(saved["loader"])
        set_peft_model_state_dict(transformer, saved["lora"])
        optimizer.load_state_dict(saved["optimizer"])
        accelerator.print(f"Going on from step {saved['step']}.")
    model, optimizer = accelerator.prepare(transformer.train(), optimizer)

    batches, losses = endless(loader, accelerator.device), []
    for step in range(saved["step"] + 1 if saved else 1, settings.steps + 1):
        # The noise follows from the step and the rank, so a checkpoint needs no generator's state.
        seed = np.random.SeedSequence([settings.seed, step, accelerator.process_index]).generate_state(1)[0]
        generator = torch.Generator().manual_seed(int(seed))
        for batch in islice(batches, settings.accumulate):
            noise = torch.randn(batch["vae_latent"].shape, generator=generator).to(accelerator.device)
            levels = noise_levels(len(noise), settings.shift or family.shift, span, generator).to(accelerator.device)
            loss = loss_of(model, batch, noise, levels)
            accelerator.backward(loss / settings.accumulate)
            losses.append(loss.detach())
        if not accelerator.clip_grad_norm_(weights, 1.0).isfinite():  # before it spoils the weights and a checkpoint
            raise SystemExit(f"The gradient of step {step} is not finite. Lower --learning-rate.")
        optimizer.param_groups[0]["lr"] = settings.learning_rate * min(1, step / max(settings.warm_up, 1))
        optimizer.step()
        optimizer.zero_grad()

        if step % settings.log_every == 0 or step == settings.steps:
            mean, losses = accelerator.reduce(torch.stack(losses).mean(), "mean"), []
            accelerator.print(f"version {loader.version}, step {step} of {settings.steps}: loss {mean:.4f}", flush=True)
        if accelerator.is_main_process and (step % settings.save_every == 0 or step == settings.steps):
            state = {"lora": get_peft_model_state_dict(transformer), "optimizer": optimizer.state_dict()}
            place = {"step": step, "loader": loader.state_dict(), "settings": fixed_settings(settings)}
            save(settings.folder, {"format": CHECKPOINT_FORMAT} | state | place)
    # Without this option, diffusers puts either expert's LoRA into the high-noise one, and raises no error.
    option = ", load_into_transformer_2=True" if settings.expert == "low-noise" else ""
    accelerator.print(f"Load it with: pipeline.load_lora_weights({str(settings.folder)!r}{option})")
    # If the wrapped model outlived the process group, freeing it could hang: it waits for a thread that needs the GIL.
    del model
    accelerator.free_memory()
    accelerator.end_training()


if __name__ == "__main__":
    try:
        train(parse_arguments())
    except latentprep.LatentprepError as error:
        raise SystemExit(str(error)) from None
