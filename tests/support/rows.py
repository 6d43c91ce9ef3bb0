"""Rows as FastVideo writes them, built without our code, and comparing rows."""

import torch

from tests.support.project import tensor_of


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


def assert_close_rows(found, expected):
    """Equal but for rounding, since an image may have another build of PyTorch, or another device."""
    assert found.keys() == expected.keys()
    for key, row in found.items():
        tensors = [name.removesuffix("_bytes") for name in row if name.endswith("_bytes")]
        without_tensors = dict.fromkeys(f"{name}_bytes" for name in tensors)
        assert row | without_tensors == expected[key] | without_tensors
        for name in tensors:
            ours, theirs = tensor_of(row, name), tensor_of(expected[key], name)
            assert (ours - theirs).norm() <= 1e-5 * theirs.norm(), f"{name} of {key}"
