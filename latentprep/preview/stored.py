"""Gathers pictures of a version's samples from its output or a pulled folder, where there is no clip to open.

An output has a thumbnail of what the VAE was given. Where there is none, the latent itself is drawn.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from io import BytesIO
from pkgutil import resolve_name

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from latentprep.encoders.devices import claim_device
from latentprep.preview.sheet import Strip
from latentprep.recipes import get_recipe, rows_of
from latentprep.recipes.identify import identify
from latentprep.schema.columns import Dtype
from latentprep.schema.errors import SettingsError
from latentprep.schema.progress import Progress
from latentprep.schema.samples import Sample
from latentprep.schema.tensors import DTYPES
from latentprep.store import thumbnails
from latentprep.store.backend import Overlay
from latentprep.store.reading import StoredVersion

Decoder = Callable[[torch.Tensor], NDArray[np.uint8]]


class StoredPreviewer:
    def __init__(self, stored: StoredVersion, progress: Progress) -> None:
        self._stored, self._progress = stored, progress
        self._recipe, self._rows = get_recipe(stored.version.columns.recipe), rows_of(stored.version.columns)
        self._vae = self._recipe.encoders[0]
        self.can_decode = self._vae.decoder is not None
        self.sketched = 0  # how many samples have been shown by their latents, in false colours

    def strips(self, samples: Sequence[Sample], decode: bool, checkpoint: str | None) -> Iterator[Strip]:
        """With `decode`, each gets a last line of its latent, decoded by `checkpoint` or else by the version's own."""
        self._progress.expect("preview", len(samples))
        with ExitStack() as claims:
            decoder = self._decoder(checkpoint, claims) if decode else None
            for sample in samples:
                pictures, clips = self._thumbnails(sample), list[NDArray[np.uint8] | str]()
                if decoder:
                    clips.append(decoder(self._latent(sample)))
                elif not pictures:
                    clips.append(self._sketch(sample))
                strip = Strip.of(sample, clips)
                if pictures:  # they are of the first, middle and last frame, and not of those that the title names
                    strip = strip._replace(title=strip.title.rpartition(", frames ")[0] or strip.title)
                yield strip._replace(lines=[*([picture] for picture in pictures), *strip.lines])
                self._progress.advance("preview")

    def _thumbnails(self, sample: Sample) -> list[Image.Image]:
        pictures = []
        for slot in self._recipe.pictured(sample.features):
            if thumbnail := thumbnails.read(self._stored.store, sample.features[slot]):
                with suppress(OSError):  # one that is damaged counts as none
                    pictures.append(Image.open(BytesIO(thumbnail.strip)).convert("RGB"))
        return pictures

    def _latent(self, sample: Sample) -> torch.Tensor:
        return self._rows.feature(self._stored.row_of(sample), self._vae.name)

    def _sketch(self, sample: Sample) -> NDArray[np.uint8] | str:
        latent = self._latent(sample).float().numpy()
        if not latent.size:
            return "This row has no image of its own."
        self.sketched += 1
        if (rule := self._stored.version.made_with.latents) and rule.posterior == "mean and log-variance":
            latent = latent[0][:, None]  # the mean, as a clip of one frame
        colours = false_colours(latent)
        of_each_frame = np.linspace(0, len(colours) - 1, max(sample.num_frames, 1)).round().astype(int)
        return colours.take(of_each_frame, axis=0)

    def _decoder(self, location: str | None, claims: ExitStack) -> Decoder:
        vae, made_with = self._vae, self._stored.version.made_with
        if vae.decoder is None:
            raise SettingsError(f"--decode: latentprep has no decoder for {self._recipe.name}.")
        base, own = _places(made_with.checkpoint, self._recipe.replaceable)
        if location:
            base, own = location, {}
        others = {vae.name: own[vae.name]} if vae.name in own else {}
        try:
            checkpoint = identify(base, replace(self._recipe, encoders=(vae,)), Overlay(self._stored.store), others)
        except SettingsError as error:
            raise SettingsError(f"{error} --decode needs the VAE. Say where it is with --checkpoint.") from error
        used = made_with.encoders[vae.name]
        if used.precision and checkpoint.fingerprint(vae, used.precision) != used.fingerprint:
            self._progress.tell("These are not the weights, or not the code, that made the version's latents.")
        folder, device = checkpoint.fetch(vae), claim_device("auto", vae.name, claims, self._progress.tell)
        precision: Dtype | None = used.precision if device.type == "cuda" else None  # a CPU's float16 is slow
        with checkpoint.loading(vae):
            load: Callable[..., Decoder] = resolve_name(vae.decoder)
            return load(folder, DTYPES[precision or "float32"], device)


def false_colours(latent: NDArray[np.float32]) -> NDArray[np.uint8]:
    """Turns [C, T, h, w] into [T, h, w, 3], with the channels' three principal components as red, green and blue."""
    # Each frame is centred by itself, since a causal VAE's first differs from the others whatever it shows.
    cells = (latent - latent.mean(axis=(2, 3), keepdims=True)).reshape(len(latent), -1).T
    _, directions = np.linalg.eigh(cells.T @ cells)  # the strongest is the last
    components = cells @ directions[:, :-4:-1]
    scaled = components / (2.5 * components.std(axis=0) + 1e-12)
    pixels: NDArray[np.uint8] = (127.5 + 127.5 * scaled.clip(-1, 1)).astype(np.uint8)
    return pixels.reshape(*latent.shape[1:], 3)


def _places(words: str, encoders: Sequence[str]) -> tuple[str, dict[str, str]]:
    """Reads the base and the encoders' own places back from `Dataset.checkpoint_in_words`, as a version has them."""
    _, *found = re.split(f"(?:^|, )({'|'.join([*map(re.escape, encoders), 'anything else'])}) from ", words)
    places = dict(zip(found[::2], found[1::2], strict=True))
    return (places.pop("anything else"), places) if "anything else" in places else (words, {})
