"""Keeps an encoder fed: other threads fetch and decode its next inputs, and store its last outputs."""

import os
import random
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from itertools import groupby
from typing import TYPE_CHECKING, Any, Literal

from latentprep.encoders.spec import EncoderSpec
from latentprep.pipeline.artifacts import BatchResult, Settings, Work
from latentprep.pipeline.step import Reporter
from latentprep.schema import stopping
from latentprep.schema.errors import Rejected
from latentprep.schema.progress import Stopwatch
from latentprep.schema.samples import PROBE_REVISION
from latentprep.sources.composition import DatasetFiles
from latentprep.sources.planned_file import FileChanged, PlannedFile
from latentprep.store import thumbnails
from latentprep.store.backend import THREADS, Backend
from latentprep.store.features import Features, StoredRejection

if TYPE_CHECKING:
    import torch

    from latentprep.encoders.running import Encoder

_STILLS_AT_ONCE = 16
_UPLOADS_BEHIND = 256
# Each input with what came of it: a value, the reason why there is none, or None if another run has done it meanwhile.
Outcomes = Generator[tuple[Work, Any], None, None]
_End = Literal["encoded", "doubtful", "changed", "settled"]  # the last: it is rejected, or another run has done it


class Feeder:
    def __init__(
        self, settings: Settings, spec: EncoderSpec, store: Backend, files: DatasetFiles, reporter: Reporter, seed: str
    ) -> None:
        self._spec, self._store, self._files, self._reporter, self._seed = spec, store, files, reporter, seed
        self._features, self._timeout = Features(store), settings.dataset.decode_timeout
        self._precision = settings.made_with.encoders[spec.name].precision
        self._pictured = bool(settings.dataset.recipe.pictured([spec.name]))

    def is_done(self, item: Work) -> bool:
        return all(map(self._features.has, self._spec.features(item.feature)))

    def feed(
        self, encoder: "Encoder", work: list[Work], watch: Stopwatch, on_encoded: Callable[[Work], None]
    ) -> BatchResult:
        """Encodes the work and stores it. If this fails, what has been encoded is still stored."""
        ends = self._feed_once(encoder, work, watch, on_encoded, is_last_try=False)
        # A NaN may come from the device and not from the input. It is a rejection only if it comes again.
        if doubtful := [item for item, end in ends if end == "doubtful"]:
            self._reporter.tell(f"{self._spec.name} gave NaN or infinity for {len(doubtful):,}. Trying those again.")
            ends += self._feed_once(encoder, doubtful, watch, on_encoded, is_last_try=True)
        changed = (name for item, end in ends if end == "changed" for name in self._spec.features(item.feature))
        return BatchResult(count=sum(item.counted for item, end in ends if end == "encoded"), changed=tuple(changed))

    def _feed_once(
        self,
        encoder: "Encoder",
        work: list[Work],
        watch: Stopwatch,
        on_encoded: Callable[[Work], None],
        is_last_try: bool,
    ) -> list[tuple[Work, _End]]:
        encoder = _one_at_a_time(encoder) if is_last_try else encoder
        outcomes = (self._from_files if self._spec.reads_files else self._from_texts)(encoder, work, watch)

        def keep(item: Work, outcome: Any) -> tuple[Work, _End]:
            with watch("upload"):
                end = self._keep(item, outcome, is_last_try)
            if end == "encoded":
                on_encoded(item)
            if end != "doubtful":
                self._reporter.advance()
            return item, end

        ends = []
        with ThreadPoolExecutor(THREADS) as pool, closing(outcomes):
            uploads: deque[Future[tuple[Work, _End]]] = deque()
            for item, outcome in outcomes:
                uploads.append(pool.submit(keep, item, outcome))
                stopping.check()
                while uploads and (uploads[0].done() or len(uploads) > _UPLOADS_BEHIND):
                    ends.append(uploads.popleft().result())
            return ends + [upload.result() for upload in uploads]

    def _from_texts(self, encoder: "Encoder", work: list[Work], watch: Stopwatch) -> Outcomes:
        return _encoded(encoder, [(item, item.text) for item in work], watch)

    def _from_files(self, encoder: "Encoder", work: list[Work], watch: Stopwatch) -> Outcomes:
        files, count = iter(_shuffled_by_file(work, self._seed)), lanes_for(self._spec)
        with ExitStack() as opened, ThreadPoolExecutor(count) as pool:
            # Each lane takes the next file when it has finished one, and keeps one clip or a batch of stills ready.
            lanes = [opened.enter_context(closing(self._decode_files(files, watch))) for _ in range(count)]
            ahead = deque((lane, pool.submit(_next_inputs, lane)) for lane in lanes)
            while ahead:
                lane, decoding = ahead.popleft()
                if decoded := decoding.result():
                    ahead.append((lane, pool.submit(_next_inputs, lane)))
                    yield from ((item, outcome) for item, outcome in decoded if not _is_value(outcome))
                    yield from _encoded(encoder, [each for each in decoded if _is_value(each[1])], watch)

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

    def _keep(self, item: Work, outcome: Any, is_last_try: bool) -> _End:
        """Stores the features or their rejection."""
        features = self._spec.features(item.feature)
        if _is_value(outcome):
            tensors = [self._in_precision(each) for each in self._spec.tensors(outcome)]
            if all(tensor.isfinite().all() for tensor in tensors):
                for feature, tensor in zip(features, tensors, strict=False):
                    self._features.write(feature, tensor)
                return "encoded"
            if not is_last_try:
                return "doubtful"
            outcome = self._not_finite()
        if isinstance(outcome, Rejected):
            rejection = StoredRejection(
                reason=outcome.reason,
                detail=outcome.detail,
                decode_timeout=self._timeout,
                probe_revision=PROBE_REVISION,
            )
            for feature in features:  # since some of them may be stored already
                self._features.reject(feature, rejection)
        return "changed" if isinstance(outcome, FileChanged) else "settled"

    def _in_precision(self, tensor: "torch.Tensor") -> "torch.Tensor":
        """A feature has its encoder's precision. Shards' sizes rely on that, and so does dropping features."""
        from latentprep.schema.tensors import DTYPES

        return tensor.to(DTYPES[self._precision]) if self._precision and tensor.is_floating_point() else tensor

    def _not_finite(self) -> Rejected:
        name, precision = self._spec.name, self._precision
        advice = "Check the checkpoint." if precision == "float32" else f"Try `precision: {{{name}: float32}}`."
        return Rejected("not_finite", f"{name} gave NaN or infinity in {precision}. {advice}")


def lanes_for(spec: EncoderSpec) -> int:
    """How many files are decoded at once. Each has a clip waiting in memory: 334 MB at 720p."""
    return min(spec.cores, os.cpu_count() or 1)


def _shuffled_by_file(work: list[Work], seed: str) -> list[list[Work]]:
    """Overlapping runs have the same work. In different orders, each finds done what the other reached first.

    Stills of one size stay together, so that they can share a batch.
    """
    by_file = [list(items) for _, items in groupby(work, key=lambda item: item.file_name)]
    random.Random(seed).shuffle(by_file)
    groups = defaultdict(list)
    for place, items in enumerate(by_file):
        first = items[0]
        groups[(first.width, first.height) if first.num_frames == 1 else place].append(items)
    return [items for group in groups.values() for items in group]


def _next_inputs(lane: Outcomes) -> list[tuple[Work, Any]]:
    """Decodes stills until there are enough for a batch, or until there is a clip."""
    decoded = []
    for item, outcome in lane:
        decoded.append((item, outcome))
        if item.num_frames != 1 or len(decoded) == _STILLS_AT_ONCE:
            break
    return decoded


def _one_at_a_time(encoder: "Encoder") -> "Encoder":
    """Attention spreads one text's NaN to all that are packed into its pass, since a mask cannot hide a NaN."""
    return lambda inputs: (
        (position, result) for position, given in enumerate(inputs) for _, result in encoder([given])
    )


def _encoded(encoder: "Encoder", inputs: list[tuple[Work, Any]], watch: Stopwatch) -> Outcomes:
    results = encoder([given for _, given in inputs])  # it does nothing until it is asked for one
    for _ in inputs:
        with watch("encode"):
            position, result = next(results)
        yield inputs[position][0], result


def _is_value(outcome: Any) -> bool:
    return outcome is not None and not isinstance(outcome, Exception)
