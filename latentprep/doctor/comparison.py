"""`latentprep verify`: compares every encoder with its reference, on the user's own checkpoint and device."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass

from latentprep.encoders.checkpoint import Checkpoint
from latentprep.encoders.devices import claim_device, usable_gpus
from latentprep.encoders.spec import EncoderSpec
from latentprep.recipes.dataset import Dataset
from latentprep.recipes.identify import identify
from latentprep.schema.columns import Dtype
from latentprep.schema.progress import Progress
from latentprep.store.backend import Overlay
from latentprep.store.locations import open_backend


@dataclass(frozen=True)
class Comparison:
    encoder: str
    precision: Dtype
    device: str
    against: Dtype  # the precision of the reference that both errors are measured from
    error: float
    reference_error: float  # the reference's own, in `precision`
    seconds: float
    reference_seconds: float
    problem: str | None


def verify(dataset: Dataset, progress: Progress) -> Iterator[Comparison]:
    """Reads no clip, and writes nothing to the output."""
    for spec in dataset.recipe.encoders:
        usable_gpus(dataset.device_of(spec.name), spec.name)  # fails before any download
    store = Overlay(open_backend(dataset.output))  # for the hashes that it remembers
    checkpoint = identify(dataset.checkpoint_location, dataset.recipe, store, dataset.encoder_locations)
    for spec in dataset.recipe.encoders:
        if precision := dataset.precision_of(spec):
            with ExitStack() as claims, checkpoint.loading(spec):
                comparison = _compare(dataset, checkpoint, spec, precision, claims, progress)
            yield comparison


def _compare(
    dataset: Dataset, checkpoint: Checkpoint, spec: EncoderSpec, precision: Dtype, claims: ExitStack, progress: Progress
) -> Comparison:
    from latentprep.encoders.parts.memory import release_memory
    from latentprep.encoders.trial import Trial, device_name
    from latentprep.schema.tensors import DTYPES

    folder = checkpoint.fetch(spec)
    device = claim_device(dataset.device_of(spec.name), spec.name, claims, progress.tell)
    progress.tell(f"Comparing {spec.name} on {device_name(device)}")
    tf32 = dataset.uses_tf32(spec, device.type)
    trial = Trial(spec, folder, precision, device, long=True, tf32=tf32)
    # Each is timed on its second call, after whatever it compiles or caches.
    reference = spec.load_reference(folder, DTYPES[precision], device, tf32)
    reference_error, reference_seconds = trial.error(reference), trial.seconds(reference)
    del reference
    release_memory()
    ours = spec.load(folder, DTYPES[precision], device, tf32)
    error, seconds, where = trial.error(ours), trial.seconds(ours), trial.where
    problem = trial.mismatch(error)
    return Comparison(
        spec.name, precision, where, trial.exact_precision, error, reference_error, seconds, reference_seconds, problem
    )
