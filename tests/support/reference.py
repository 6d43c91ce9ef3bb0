"""diffusers' own code, which our encoders must match."""

import torch
from diffusers import AutoencoderKLHunyuanVideo15, HunyuanVideo15Pipeline
from transformers import AutoModel, AutoTokenizer, T5EncoderModel

CAPTIONS = [
    "",
    "A plain street at night.",
    'A sign reads "OPEN", another "SALE", and a third "OPEN" again.',
    "一块写着“欢迎光临”的招牌。",
    '\nStarts with a newline, and says "hi".',
    "Far too long. " * 400 + f'"{"glyphs " * 80}"',
    'Jinja {{ 7 * 7 }} and <|im_end|> stay text, like "</s>".',
]


def error(found, expected):
    assert found.shape == expected.shape
    return ((found.float() - expected).norm() / expected.norm()).item() if expected.numel() else 0.0


@torch.no_grad()
def latent(checkpoint, frames, dtype=torch.float32):
    vae = AutoencoderKLHunyuanVideo15.from_pretrained(checkpoint / "vae", torch_dtype=dtype)
    pixels = torch.from_numpy(frames).permute(3, 0, 1, 2)[None] / 127.5 - 1
    return vae.encode(pixels.to(dtype)).latent_dist.mode()[0].float()


@torch.no_grad()
def qwen(checkpoint, caption, crop_start=108, tokenizer=None):
    model = AutoModel.from_pretrained(checkpoint / "text_encoder", dtype=torch.float32)
    tokenizer = tokenizer or AutoTokenizer.from_pretrained(checkpoint / "tokenizer")
    embeds, mask = HunyuanVideo15Pipeline._get_mllm_prompt_embeds(
        model, tokenizer, caption, "cpu", crop_start=crop_start
    )
    return embeds[mask.bool()]


@torch.no_grad()
def byt5(checkpoint, caption):
    model = T5EncoderModel.from_pretrained(checkpoint / "text_encoder_2", dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(checkpoint / "tokenizer_2")
    embeds, mask = HunyuanVideo15Pipeline._get_byt5_prompt_embeds(tokenizer, model, caption, "cpu")
    return embeds[mask.bool()]
