"""Keeps an encoder fed: other threads fetch and decode its next inputs, and store its last outputs."""

import os
import random
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from itertools import groupby
from typing import TYPE_CHECKING, Any

from latentprep.encoders.spec import EncoderSpec
from latentprep.pipeline.artifacts import BatchResult, Settings, Work
from latentprep.pipeline.step import Reporter
from latentprep.schema.errors import Rejected
from latentprep.schema.progress import Stopwatch
from latentprep.schema.samples import PROBE_REVISION
from latentprep.sources.files import SourceFiles
from latentprep.sources.planned_file import FileChanged, PlannedFile
from latentprep.store import thumbnails
from latentprep.store.backend import THREADS, Backend
from latentprep.store.features import Features, StoredRejection

if TYPE_CHECKING:
    import torch

    from latentprep.encoders.running import Encoder

# Decoding 1080p takes a core longer than a large GPU takes to encode it. Each clip waits in memory: 334 MB at 720p.
CLIPS_AHEAD = min(4, os.cpu_count() or 1)
_UPLOADS_BEHIND = 256
# Each input with what came of it: a value, the reason why there is none, or None if another run has done it meanwhile.
Outcomes = Generator[tuple[Work, Any], None, None]


class Feeder:
    def __init__(
        self, settings: Settings, spec: EncoderSpec, store: Backend, files: SourceFiles, reporter: Reporter, seed: str
    ) -> None:
        self._spec, self._store, self._files, self._reporter, self._seed = spec, store, files, reporter, seed
        self._features, self._timeout = Features(store), settings.dataset.decode_timeout
        self._precision = settings.made_with.encoders[spec.name].precision
        self._pictured = bool(settings.dataset.recipe.pictured([spec.name]))

    def is_done(self, item: Work) -> bool:
        return all(map(self._features.has, self._spec.features(item.feature)))

    def feed(self, encoder: "Encoder", work: list[Work], watch: Stopwatch) -> BatchResult:
        """Encodes the work and stores it. If this fails, what has been encoded is still stored."""
        outcomes = (self._from_files if self._spec.reads_files else self._from_texts)(encoder, work, watch)
        count, changed = 0, list[str]()
        with ThreadPoolExecutor(THREADS) as pool, closing(outcomes):
            uploads: deque[Future[bool]] = deque()
            for item, outcome in outcomes:
                changed += self._spec.features(item.feature) if isinstance(outcome, FileChanged) else ()
                uploads.append(pool.submit(self._keep, item, outcome, watch))
                while uploads and (uploads[0].done() or len(uploads) > _UPLOADS_BEHIND):
                    count += uploads.popleft().result()
            count += sum(upload.result() for upload in uploads)
        return BatchResult(count=count, changed=tuple(changed))

    def _from_texts(self, encoder: "Encoder", work: list[Work], watch: Stopwatch) -> Outcomes:
        with watch("encode"):
            results = encoder([item.text for item in work])
        for _ in work:
            with watch("encode"):
                position, result = next(results)
            yield work[position], result

    def _from_files(self, encoder: "Encoder", work: list[Work], watch: Stopwatch) -> Outcomes:
        by_file = [list(items) for _, items in groupby(work, key=lambda item: item.file_name)]
        # Overlapping runs have the same work. In different orders, each finds done what the other reached first.
        files = iter(random.Random(self._seed).sample(by_file, len(by_file)))
        with ExitStack() as opened, ThreadPoolExecutor(CLIPS_AHEAD) as pool:
            # Each lane takes the next file when it has finished one, and keeps one clip ready.
            lanes = [opened.enter_context(closing(self._decode_files(files, watch))) for _ in range(CLIPS_AHEAD)]
            ahead = deque((lane, pool.submit(next, lane, None)) for lane in lanes)
            while ahead:
                lane, decoding = ahead.popleft()
                if (decoded := decoding.result()) is None:
                    continue
                ahead.append((lane, pool.submit(next, lane, None)))
                item, outcome = decoded
                if _is_value(outcome):
                    with watch("encode"):
                        _, outcome = next(encoder([outcome]))
                yield item, outcome

    def _decode_files(self, files: Iterator[list[Work]], watch: Stopwatch) -> Outcomes:
        for items in files:
            name, sha256 = items[0].file_name, items[0].file_sha256
            with closing(PlannedFile(self._files, name, sha256, self._timeout, watch)) as file:
                for item in items:
                    with watch("fetch"):
                        is_done = self.is_done(item)
                    outcome: Any = None if is_done else file.read(item.window)
                    if self._pictured and _is_value(outcome):
                        with watch("upload"):  # before the feature, so that no kill leaves one without it
                            thumbnails.write(self._store, item.feature, outcome)
                    yield item, outcome

    def _keep(self, item: Work, outcome: Any, watch: Stopwatch) -> bool:
        """Stores the features or their rejection. Gives True if that counts as a sample's input encoded."""
        with watch("upload"):
            tensors = [self._in_precision(each) for each in self._spec.tensors(outcome)] if _is_value(outcome) else []
            if not all(tensor.isfinite().all() for tensor in tensors):
                tensors, outcome = [], self._not_finite()
            if isinstance(outcome, Rejected):
                rejection = StoredRejection(
                    reason=outcome.reason,
                    detail=outcome.detail,
                    decode_timeout=self._timeout,
                    probe_revision=PROBE_REVISION,
                )
                for feature in self._spec.features(item.feature):  # since some of them may be stored already
                    self._features.reject(feature, rejection)
            for feature, tensor in zip(self._spec.features(item.feature), tensors, strict=False):
                self._features.write(feature, tensor)
        self._reporter.advance()
        return bool(tensors) and item.counted

    def _in_precision(self, tensor: "torch.Tensor") -> "torch.Tensor":
        """A feature has its encoder's precision. Shards' sizes rely on that, and so does dropping features."""
        from latentprep.schema.tensors import DTYPES

        return tensor.to(DTYPES[self._precision]) if self._precision and tensor.is_floating_point() else tensor

    def _not_finite(self) -> Rejected:
        name, precision = self._spec.name, self._precision
        advice = "Check the checkpoint." if precision == "float32" else f"Try `precision: {{{name}: float32}}`."
        return Rejected("not_finite", f"{name} gave NaN or infinity in {precision}. {advice}")


def _is_value(outcome: Any) -> bool:
    return outcome is not None and not isinstance(outcome, Exception)
