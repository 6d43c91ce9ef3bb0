"""Turns each measured input into its samples, by the settings of its own source."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, groupby, islice

from latentprep.config.reading import Parts
from latentprep.media.signals import Signals
from latentprep.pipeline.artifacts import Settings
from latentprep.pipeline.curation import curated
from latentprep.schema.errors import Rejected
from latentprep.schema.samples import TRAIN, Notice, Sample
from latentprep.sources.kinds import Source
from latentprep.sources.selection import split_of
from latentprep.store.backend import THREADS
from latentprep.store.parallel import ahead

_INPUTS_A_READ = 1000


class Shaping:
    def __init__(self, settings: Settings, source: Source) -> None:
        dataset, self._source = settings.dataset, source
        self._parts, self._curates = Parts(dataset.parts), dataset.curates
        self._planners = {
            part.name: dataset.recipe.planner(dataset.with_only(part), settings.checkpoint) for part in dataset.parts
        }

    def samples_of(self, inputs: Iterable[Sample], rejections: list[Notice]) -> Iterator[list[Sample]]:
        """Gives the samples of each input that has any. Inputs and windows that give none are added to `rejections`."""
        for given, signals in self._with_signals(inputs):
            try:
                outcomes = self._shaped(given, signals)
            except Rejected as rejected:
                outcomes = [given.notice(rejected.reason, rejected.detail)]
            rejections += [each for each in outcomes if isinstance(each, Notice)]
            if samples := [each for each in outcomes if isinstance(each, Sample)]:
                yield samples

    def _with_signals(self, inputs: Iterable[Sample]) -> Iterator[tuple[Sample, Signals | Rejected | None]]:
        """A manifest may have many lines for one long film, which then share one read."""

        def read(alike: list[Sample]) -> list[tuple[Sample, Signals | Rejected | None]]:
            signals = self._source.signals_of(alike[0]) if self._parts.of(alike[0].file_name).curate.is_on else None
            return [(given, signals) for given in alike]

        if not self._curates:
            return ((given, None) for given in inputs)
        return chain.from_iterable(ahead(read, _by_file(inputs), THREADS))

    def _shaped(self, given: Sample, signals: Signals | Rejected | None) -> list[Sample | Notice]:
        if isinstance(signals, Rejected):
            raise signals
        part = self._parts.of(given.file_name)
        split = split_of(given, part)
        repeats = part.repeats if split == TRAIN else 1
        if (given.split, given.repeats, given.crop) != (split, repeats, ""):
            given = replace(given, split=split, repeats=repeats, crop="")
        if given.imported:
            return [given]
        fit = self._planners[part.name].fit
        return [*(curated(given, signals, part.curate, fit) if signals else fit(given))]


def _by_file(inputs: Iterable[Sample]) -> Iterator[list[Sample]]:
    for _, alike in groupby(inputs, key=lambda given: given.file_name):
        while some := list(islice(alike, _INPUTS_A_READ)):
            yield some
