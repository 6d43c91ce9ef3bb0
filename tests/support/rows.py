"""Rows as FastVideo writes them, built without our code."""

import torch


def columns(name, tensor):
    payload = tensor.contiguous().flatten().view(torch.uint8).numpy().tobytes() if tensor.numel() else b""
    return {f"{name}_bytes": payload, f"{name}_shape": list(tensor.shape), f"{name}_dtype": str(tensor.dtype)[6:]}


def nulls(name):
    return dict.fromkeys([f"{name}_bytes", f"{name}_shape", f"{name}_dtype"])


def make_row(name, latent=(32, 2, 2, 3), text=(7, 64), glyphs=None, dtype=torch.float32, **metadata):
    row = {"id": name}
    row |= columns("vae_latent", torch.randn(latent).to(dtype))
    row |= columns("text_embedding", torch.randn(text).to(dtype))
    row |= {"file_name": f"{name}.mp4", "caption": f"Caption of {name}", "media_type": "video"}
    row |= {"width": 48, "height": 32, "num_frames": 5, "duration_sec": 5 / 24, "fps": 24.0} | metadata
    return row | (columns("text_embedding_2", torch.randn(glyphs).to(dtype)) if glyphs else {})
