"""A whole run on trained weights: photographs go through `z-image`, and the loader's latents are decoded again.

    python -m benchmarks.trained PHOTO... [--sizes 512px] [--vae ID] [--text-encoder ID] [--out round-trip.jpg]

Z-Image's own encoders are stood in for by two small trained models of the same kinds, which it downloads (0.6 GB).
The latents are decoded as Z-Image's pipeline does, by diffusers alone, so a wrong scale would show in the PSNR.
"""

import argparse
import json
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from diffusers import AutoencoderKL, ZImagePipeline
from PIL import Image, ImageDraw, ImageFont, ImageOps
from transformers import AutoModel, PreTrainedTokenizerFast

import latentprep
from latentprep.encoders.parts.diffusers_vae import to_frames
from latentprep.encoders.trial import relative_error

VAE, TEXT_ENCODER = "stabilityai/sd-vae-ft-mse", "HuggingFaceTB/SmolLM2-135M-Instruct"
_HEIGHT = 256  # of each picture on the sheet


def build(folder: Path, photos: list[Path], sizes: str, vae: str, text_encoder: str) -> None:
    (folder / "photos").mkdir()
    for photo in photos:
        shutil.copy(photo, folder / "photos")
        (folder / "photos" / f"{photo.stem}.txt").write_text(f"A photograph called {photo.stem}.")
    settings = {"name": "photos", "source": "photos", "output": "out", "recipe": "z-image", "precision": "float32"}
    settings |= {"checkpoint": {"vae": vae, "qwen": text_encoder}, "image": {"sizes": sizes}}
    (folder / "photos.yaml").write_text(json.dumps(settings))
    subprocess.run([sys.executable, "-m", "latentprep", "run", folder / "photos.yaml"], check=True)


@torch.no_grad()
def round_trips(folder: Path, vae_location: str, text_encoder: str) -> list[tuple[np.ndarray, np.ndarray, float]]:
    """Gives each photograph as it was encoded, what its latent decodes to, and the PSNR."""
    vae, trips = AutoencoderKL.from_pretrained(vae_location), []
    model = AutoModel.from_pretrained(text_encoder, dtype=torch.float32)
    pipeline = ZImagePipeline(None, None, model, PreTrainedTokenizerFast.from_pretrained(text_encoder), None)
    batches = latentprep.dataloader(folder / "out", normalize=True)
    for batch in sorted(batches, key=lambda batch: batch["info_list"][0]["id"]):
        (info,), latent = batch["info_list"], batch["vae_latent"][:, :, 0]
        size = {"width": info["width"], "height": info["height"]}
        (given,) = latentprep.read_clip(folder / "photos" / info["file_name"], **size, num_frames=1, fps=1)
        pixels = vae.decode(latent / vae.config.scaling_factor + (vae.config.shift_factor or 0)).sample
        (decoded,) = to_frames(pixels.transpose(0, 1))
        psnr = 10 * np.log10(255**2 / np.mean((decoded.astype(float) - given) ** 2))
        error = relative_error(batch["text_embedding"][0], pipeline._encode_prompt(info["caption"], "cpu")[0])
        print(
            f"{info['file_name']:<16} {info['width']}x{info['height']}  PSNR {psnr:.1f} dB  "
            f"the latent's deviation {latent.std():.2f}  the text's error {error:.1e}",
            flush=True,
        )
        trips.append((given, decoded, psnr))
    return trips


def sheet(trips: list[tuple[np.ndarray, np.ndarray, float]]) -> Image.Image:
    """The photographs, and below each what came back."""
    columns = [[ImageOps.contain(Image.fromarray(each), (4 * _HEIGHT, _HEIGHT)) for each in trip[:2]] for trip in trips]
    whole = Image.new("RGB", (sum(above.width + 4 for above, _ in columns) - 4, 2 * _HEIGHT + 4), "white")
    pen, font, left = ImageDraw.Draw(whole), ImageFont.load_default(18), 0
    for (above, below), (*_, psnr) in zip(columns, trips, strict=True):
        whole.paste(above, (left, 0))
        whole.paste(below, (left, _HEIGHT + 4))
        pen.text((left + 8, 2 * _HEIGHT - 24), f"{psnr:.1f} dB", "white", font, stroke_width=2, stroke_fill="black")
        left += above.width + 4
    return whole


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("photos", nargs="+", type=Path)
    parser.add_argument("--sizes", default="512px")
    parser.add_argument("--vae", default=VAE, help="a hub id, or a folder's absolute path")
    parser.add_argument("--text-encoder", default=TEXT_ENCODER, help="the same")
    parser.add_argument("--out", type=Path, default=Path("round-trip.jpg"))
    given = parser.parse_args()
    with TemporaryDirectory() as folder:
        build(Path(folder), given.photos, given.sizes, given.vae, given.text_encoder)
        trips = round_trips(Path(folder), given.vae, given.text_encoder)
    print(f"Mean PSNR {np.mean([psnr for *_, psnr in trips]):.1f} dB")
    sheet(trips).save(given.out, quality=88)


if __name__ == "__main__":
    main()
