"""Keeps an encoder fed: other threads fetch and decode its next inputs, and store its last outputs."""

import os
import random
import threading
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import groupby
from typing import TYPE_CHECKING, Any, Self, cast

from latentprep.media.windows import Fit, Window
from latentprep.pipeline.run import Run
from latentprep.recipes.recipe import Encoder, EncoderSpec, Pixels
from latentprep.schema.errors import Rejected
from latentprep.schema.timing import Stopwatch
from latentprep.sources.planned_file import FileChanged, PlannedFile
from latentprep.store import thumbnails
from latentprep.store.backend import THREADS
from latentprep.store.features import StoredRejection

if TYPE_CHECKING:
    import torch

# Decoding 1080p takes a core longer than a large GPU takes to encode it. Each clip waits in memory: 334 MB at 720p.
CLIPS_AHEAD = min(4, os.cpu_count() or 1)
_UPLOADS_BEHIND = 256


@dataclass(frozen=True, slots=True)
class Work:
    """One feature to compute, from a text or from a clip."""

    feature: str
    text: str = ""
    file_name: str = ""
    file_sha256: str = ""
    width: int = 0
    height: int = 0
    num_frames: int = 0
    fps: float = 0.0
    start: float = 0.0
    fit: str = ""
    counted: bool = True  # False if no sample needs it

    @classmethod
    def of(cls, feature: str, given: Pixels | str) -> Self:
        if isinstance(given, str):
            return cls(feature, given)
        return cls(feature, "", given.file_name, given.file_sha256, **given.window._asdict())

    @property
    def window(self) -> Window:
        return Window(self.start, self.num_frames, self.fps, self.width, self.height, cast(Fit, self.fit))

    def cost(self) -> int:
        """Pixels, or characters with an allowance for the prompt round them."""
        return self.width * self.height * self.num_frames or len(self.text) + 100


class Feeder:
    def __init__(self, run: Run, spec: EncoderSpec, step: str, watch: Stopwatch) -> None:
        self._run, self._spec, self._step, self._watch = run, spec, step, watch
        self._pictured = bool(run.dataset.recipe.pictured([spec.name]))
        self.stored: list[str] = []
        self.changed: list[str] = []  # features whose file was no longer the planned one
        self._reporting = threading.Lock()

    def feed(self, encoder: Encoder, work: list[Work]) -> None:
        """If it fails, what has been encoded is still stored."""
        outcomes = self._from_clips(encoder, work) if self._spec.reads_pixels else self._from_texts(encoder, work)
        with ThreadPoolExecutor(THREADS) as pool, closing(outcomes):
            uploads: deque[Future[None]] = deque()
            for item, outcome in outcomes:
                uploads.append(pool.submit(self._store, item, outcome))
                while uploads and (uploads[0].done() or len(uploads) > _UPLOADS_BEHIND):
                    uploads.popleft().result()
            for upload in uploads:
                upload.result()

    def _from_texts(self, encoder: Encoder, work: list[Work]) -> Generator[tuple[Work, Any], None, None]:
        with self._watch("encode"):
            outputs = encoder([item.text for item in work])
        for _ in work:
            with self._watch("encode"):
                position, tensor = next(outputs)
            yield work[position], tensor

    def _from_clips(self, encoder: Encoder, work: list[Work]) -> Generator[tuple[Work, Any], None, None]:
        by_file = [list(items) for _, items in groupby(work, key=lambda item: item.file_name)]
        # Overlapping runs have the same work. In different orders, each finds done what the other reached first.
        files = iter(random.Random(self._run.id).sample(by_file, len(by_file)))
        with ExitStack() as opened, ThreadPoolExecutor(CLIPS_AHEAD) as pool:
            # Each lane takes the next file when it has finished one, and keeps one clip ready.
            lanes = [opened.enter_context(closing(self._decode_files(files))) for _ in range(CLIPS_AHEAD)]
            ahead = deque((lane, pool.submit(next, lane, None)) for lane in lanes)
            while ahead:
                lane, decoding = ahead.popleft()
                if (decoded := decoding.result()) is None:
                    continue
                ahead.append((lane, pool.submit(next, lane, None)))
                item, outcome = decoded
                if outcome is not None and not isinstance(outcome, Exception):
                    with self._watch("encode"):
                        _, outcome = next(encoder([outcome]))
                yield item, outcome

    def _decode_files(self, files: Iterator[list[Work]]) -> Generator[tuple[Work, Any], None, None]:
        """The frames, or the reason why there are none. None if another run has stored the feature meanwhile."""
        for items in files:
            with closing(PlannedFile(self._run, items[0].file_name, items[0].file_sha256, self._watch)) as file:
                for item in items:
                    with self._watch("fetch"):
                        is_done = self._run.features.has(item.feature)
                    outcome = None if is_done else file.read(item.window)
                    if self._pictured and outcome is not None and not isinstance(outcome, Exception):
                        with self._watch("upload"):  # before the feature, so that no kill leaves one without it
                            thumbnails.write(self._run.store, item.feature, outcome)
                    yield item, outcome

    def _store(self, item: Work, outcome: "torch.Tensor | Rejected | FileChanged | None") -> None:
        features = self._run.features
        with self._watch("upload"):
            if isinstance(outcome, FileChanged):
                self.changed.append(item.feature)
            elif isinstance(outcome, Rejected):
                timeout = self._run.dataset.decode_timeout
                features.reject(
                    item.feature, StoredRejection(reason=outcome.reason, detail=outcome.detail, decode_timeout=timeout)
                )
            elif outcome is not None and not outcome.isfinite().all():
                features.reject(item.feature, StoredRejection(reason="not_finite", detail=self._not_finite()))
            elif outcome is not None:
                features.write(item.feature, outcome)
                if item.counted:
                    self.stored.append(item.feature)
        with self._reporting:
            self._run.advance(self._step)

    def _not_finite(self) -> str:
        name = self._spec.name
        precision = self._run.settings.made_with.encoders[name].precision
        advice = "Check the checkpoint." if precision == "float32" else f"Try `precision: {{{name}: float32}}`."
        return f"{name} gave NaN or infinity in {precision}. {advice}"
