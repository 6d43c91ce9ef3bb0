"""scan: begin a run. Lists the source, pairs files with captions, and freezes the settings."""

from datetime import UTC, datetime

from latentprep.checkpoint import Checkpoint, identify
from latentprep.columns import Columns
from latentprep.dataset_file import Dataset
from latentprep.errors import RunFailed
from latentprep.media import DECODER_REVISION
from latentprep.progress import Progress
from latentprep.samples import Notice, Sample
from latentprep.sources import read_source
from latentprep.steps.probe import queue_probes
from latentprep.steps.run import Request, Run, Settings, new_run_id
from latentprep.store.backend import Backend
from latentprep.store.locations import Opener
from latentprep.store.versions import EncoderUsed, Latents, Provenance, Versions


def scan(dataset: Dataset, request: Request, store: Backend, opener: Opener, progress: Progress) -> Run:
    # The parent is read before the source, so that this run's view is never older than its parent's.
    parent = Versions(store).newest()
    scanned_at = datetime.now(UTC)
    listing = read_source(dataset.source, store, opener)
    if not listing.samples and not listing.rejections:
        raise RunFailed(f"{dataset.source} holds no clips. Put clip.mp4 beside clip.txt, or give a .jsonl manifest.")

    recipe = dataset.spec
    checkpoint = identify(dataset.checkpoint or recipe.checkpoint, recipe, store)
    shapes = {spec.column: checkpoint.shape(spec) for spec in recipe.encoders}
    settings = Settings(
        request=request,
        dataset=dataset,
        scanned_at=scanned_at,
        parent=parent.number if parent else None,
        checkpoint=checkpoint,
        made_with=_provenance(dataset, checkpoint),
        columns=Columns(recipe=recipe.name, layout=recipe.layout, dtype="float32", shapes=shapes),
    )
    run = Run(new_run_id(scanned_at), store, settings, opener, progress)
    run.save("settings", settings)
    run.save_table("scan/samples", Sample, listing.samples)
    run.save_table("scan/rejections", Notice, listing.rejections)
    run.save_table("scan/warnings", Notice, listing.warnings)
    queue_probes(run, listing.stamps)
    return run


def _provenance(dataset: Dataset, checkpoint: Checkpoint) -> Provenance:
    encoders = {}
    for spec in dataset.spec.encoders:
        precision = dataset.precision_of(spec)
        fingerprint = checkpoint.fingerprint(spec, precision)
        encoders[spec.name] = EncoderUsed(column=spec.column, fingerprint=fingerprint, precision=precision)
    vae = next(spec for spec in dataset.spec.encoders if spec.column == "vae_latent")
    scaling_factor = checkpoint.configs[vae.name].get("scaling_factor", 1.0)
    return Provenance(
        checkpoint=checkpoint.location,
        checkpoint_commit=checkpoint.commit,
        stand_in=checkpoint.stand_in,
        encoders=encoders,
        decoder_revision=DECODER_REVISION,
        latents=Latents(posterior="mean", scaled=False, scaling_factor=scaling_factor),
    )
