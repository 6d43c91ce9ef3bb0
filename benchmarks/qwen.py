"""Qwen beside diffusers' pipeline, and beside one unpadded caption at a time, as FastVideo runs it."""

from functools import partial
from pathlib import Path

import torch
from diffusers import HunyuanVideo15Pipeline

from benchmarks.measuring import DEVICE, in_turns, matmul_rate, print_table
from latentprep.encoders.catalog import HUNYUAN_VIDEO_PROMPT, QWEN
from latentprep.encoders.parts.transformers_models import each_text
from latentprep.encoders.qwen import QwenEncoder, chat
from latentprep.encoders.trial import outputs, relative_error


def speed(checkpoint: Path, rounds: int, captions: list[str]) -> None:
    """The peers get our model, without the two blocks that they compute and discard. With 28, that spares them 7%."""
    ours = QwenEncoder(checkpoint, torch.bfloat16, DEVICE, **QWEN.parameters)
    model, tokenizer, crop = ours.model, ours.tokenizer, len(ours.prefix)

    def unpadded(caption: str) -> tuple[torch.Tensor, torch.Tensor]:
        text = chat(tokenizer, HUNYUAN_VIDEO_PROMPT, caption)
        tokens = tokenizer(text, add_special_tokens=False, return_tensors="pt").to(DEVICE)
        return model(**tokens, use_cache=False).last_hidden_state[:, crop:], tokens.attention_mask[:, crop:]

    def pipeline(caption: str) -> tuple[torch.Tensor, torch.Tensor]:
        embed = HunyuanVideo15Pipeline._get_mllm_prompt_embeds
        return embed(model, tokenizer, caption, DEVICE, num_hidden_layers_to_skip=0, crop_start=crop)

    encoders = {
        "ours": ours,
        "one at a time, unpadded": each_text(model, unpadded),
        "diffusers' pipeline": each_text(model, pipeline),
    }
    found, *peers = (outputs(encoder, captions) for encoder in encoders.values())
    errors = [max(map(relative_error, found, peer)) for peer in peers]
    results = in_turns(
        {name: partial(outputs, encoder, captions) for name, encoder in encoders.items()}, max(rounds, 3)
    )

    tokens, rate = sum(map(len, found)), matmul_rate(torch.bfloat16)
    per_token = 2 * sum(weight.numel() for weight in model.layers.parameters())
    counts = [tokens + crop, tokens + crop * len(captions), (1000 + crop) * len(captions)]
    print(
        f"Qwen in bfloat16, {len(model.layers)} blocks, {len(captions)} captions of {tokens / len(captions):.0f} ",
        end="",
    )
    print(f"tokens after {crop}; differs from the peers by {errors[0]:.1e} and {errors[1]:.1e}")
    print_table(results, {name: count * per_token for name, count in zip(encoders, counts, strict=True)}, rate)
