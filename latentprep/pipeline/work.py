"""The inputs that one encoder still has to encode, gathered sample by sample and then cut into batches."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import chain

from latentprep.encoders.spec import EncoderSpec
from latentprep.pipeline.artifacts import Work
from latentprep.recipes.recipe import Inputs
from latentprep.schema.samples import IMPORTED, Sample
from latentprep.sources.kinds import Source, cannot_encode
from latentprep.store.inventory import Inventory
from latentprep.store.runs import cut
from latentprep.store.scratch import Scratch, Spool, Strings, packed, unpacked

# A batch must be long enough to pay for starting a container and loading its model: minutes on a large GPU.
_PIXELS_PER_BATCH = 128 * 848 * 480 * 121
_CHARACTERS_PER_BATCH = 16_000_000


class EncoderWork:
    """Samples with the same input share one item of work."""

    def __init__(self, spec: EncoderSpec, fingerprint: str, source: Source) -> None:
        self._spec, self._fingerprint, self._source = spec, fingerprint, source
        self._needed = Strings()  # each input's first feature
        self._db = Scratch("CREATE TABLE work (characters, file_name TEXT, start, item)")
        self.cost = self.to_encode = 0
        self._lost = Spool(Sample)  # whose imported features are not stored
        self._impossible: dict[str, Spool[Sample]] = defaultdict(lambda: Spool(Sample))  # by the reason

    @property
    def reused(self) -> int:
        return len(self._needed) - self.to_encode

    def add(self, sample: Sample, inputs_of: Callable[[Sample], Inputs], inventory: Inventory | None) -> list[str]:
        """Gives the slots whose input no earlier sample had. Without an inventory, it only counts them."""
        spec, firsts = self._spec, []
        for slot, feature in sample.features.items():
            if slot.partition(".")[0] != spec.name or ":" in slot:
                continue
            if is_first := self._needed.add(feature):
                firsts.append(slot)
            if inventory is None or all(name in inventory for name in spec.features(feature)):
                continue
            if self._fingerprint == IMPORTED:
                self._lost.append(sample)
                continue
            item = Work.of(feature, inputs_of(sample)[slot])
            if spec.reads_files and (why := self._source.why_not_encodable(spec.name, sample, item.file_name)):
                self._impossible[why].append(sample)
            elif is_first:
                self._append(item)
        return firsts

    def finish(self, inventory: Inventory) -> None:
        """Raises if some of the work cannot be done, and adds the empty caption if it is not stored."""
        if self._lost:
            self._source.imports_missing(self._spec.outputs[0].column, self._lost)
        for why, samples in self._impossible.items():
            raise cannot_encode(samples, why)
        empty_caption = list(self._spec.empty_caption(self._fingerprint).values())
        # It must have a file, since publish reads it from there.
        is_stored = all(inventory.file_size(name) or inventory.is_rejected(name) for name in empty_caption)
        if not is_stored and not (empty_caption[0] in self._needed and empty_caption[0] not in inventory):
            self._append(Work(empty_caption[0], counted=False))

    def batches(self) -> Iterator[list[Work]]:
        # Texts of like length share a pass of the model, and a file's windows share a pass of the decoder.
        cells = self._db.rows("SELECT item FROM work ORDER BY characters, file_name, start, rowid")
        target = _PIXELS_PER_BATCH if self._spec.reads_files else _CHARACTERS_PER_BATCH
        runs = _kept_together((unpacked(Work, cell) for (cell,) in cells), target)
        return (list(chain.from_iterable(batch)) for batch in cut(runs, _cost, self.cost, target))

    def _append(self, item: Work) -> None:
        self._db.run("INSERT INTO work VALUES (?, ?, ?, ?)", len(item.text), item.file_name, item.start, packed(item))
        self.cost += item.cost()
        self.to_encode += item.counted


def _kept_together(items: Iterable[Work], most: float) -> Iterator[list[Work]]:
    """Joins a file's windows, so that one task fetches it. Only those that fill more than a batch are spread."""
    run: list[Work] = []
    cost = 0
    for item in items:
        if run and (not item.file_name or item.file_name != run[0].file_name or cost + item.cost() > most):
            yield run
            run, cost = [], 0
        run.append(item)
        cost += item.cost()
    if run:
        yield run


def _cost(items: list[Work]) -> int:
    return sum(item.cost() for item in items)
