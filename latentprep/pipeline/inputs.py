"""A run's inputs, wherever they came from: clips and captions, imported parquet, or the version being backfilled."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from latentprep.pipeline.guards import no_pixels
from latentprep.pipeline.run import Run
from latentprep.pipeline.steps.probe import Probe, all_probes
from latentprep.schema.errors import Rejected
from latentprep.schema.samples import NO_FILE, Attachment, Notice, Sample
from latentprep.sources.listing import Listing


def listed(run: Run) -> Listing:
    """Every input, under the id that it keeps in the version."""
    if run.settings.reads_parquet:
        return _imported(run)
    return Listing(run.load_table("scan/samples", Sample), run.load_table("scan/rejections", Notice))


def measured(run: Run) -> Listing:
    """The same, with what probe found out about each clip."""
    inputs = listed(run)
    if run.settings.reads_parquet or run.settings.request.kind == "backfill":
        return inputs
    probes, samples = all_probes(run), []
    for sample in inputs.samples:
        try:
            samples.append(sample if sample.media_type == NO_FILE else _measured(sample, probes))
        except Rejected as rejected:
            inputs.rejections.append(sample.notice(rejected.reason, rejected.detail))
    return Listing(samples, inputs.rejections)


def _measured(sample: Sample, probes: Mapping[str, Probe]) -> Sample:
    own, attached = probes[sample.file_name], [probes[each["name"]] for each in sample.attachments]
    if own.reason:
        raise Rejected(own.reason, own.detail)
    for found in attached:
        if found.reason or found.duration:
            detail = found.detail or "It is a video. Give a still image."
            raise Rejected(found.reason or "not_an_image", f"{found.file_name}: {detail}")
    return replace(
        sample,
        file_sha256=own.sha256,
        file_width=own.width,
        file_height=own.height,
        file_duration=own.duration,
        file_fps=own.fps,
        attachments=[Attachment(name=p.file_name, sha256=p.sha256, width=p.width, height=p.height) for p in attached],
    )


def fitted(run: Run) -> tuple[dict[str, list[Sample]], list[Notice]]:
    """Each input's samples, by its id, and the inputs that give none."""
    inputs, parent = measured(run), run.parent
    if run.settings.columns.imported:
        resized = parent and parent.columns.imported and parent.made_with.video != run.settings.made_with.video
        if resized and inputs.samples:
            raise no_pixels(inputs.samples, "they were imported without their videos. Put `video` back as it was")
        return {sample.id: [sample] for sample in inputs.samples}, inputs.rejections
    samples = {}
    for given in inputs.samples:
        try:
            samples[given.id] = run.planner.fit(given)
        except Rejected as rejected:
            inputs.rejections.append(given.notice(rejected.reason, rejected.detail))
    return samples, inputs.rejections


def warnings_of(run: Run) -> list[Notice]:
    steps = ["scan", *(step.name for step in run.dataset.recipe.caption_steps), "plan"]
    warnings = [warning for step in steps for warning in run.load_table(f"{step}/warnings", Notice)]
    if run.settings.reads_parquet:
        warnings += _imported(run).warnings
    return list(dict.fromkeys(warnings))  # a backfill finds again some of those that it inherits


def _imported(run: Run) -> Listing:
    inputs, taken, repeats = Listing(), set[str](), Counter[str]()
    for _, found in sorted(all_probes(run).items()):
        rows = found.listing()
        inputs.rejections += rows.rejections
        inputs.warnings += rows.warnings
        for sample in rows.samples:
            # FastVideo names a row after its file's stem, so two folders can give the same id.
            identity = sample.id
            while identity in taken:
                repeats[sample.id] += 1
                identity = f"{sample.id}#{repeats[sample.id]}"
            taken.add(identity)
            inputs.samples.append(replace(sample, id=identity))
            if identity != sample.id:
                inputs.warnings.append(
                    inputs.samples[-1].notice("id_changed", f"Its id was taken, and is now {identity}.")
                )
    return inputs
