"""A run's inputs, wherever they came from: clips and captions, imported parquet, or the version being backfilled."""

from collections import Counter
from dataclasses import replace

from latentprep.samples import Notice, Sample
from latentprep.sources.listing import Listing
from latentprep.steps.probe import all_probes
from latentprep.steps.run import Run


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
        found = probes[sample.file_name]
        if found.reason:
            inputs.rejections.append(sample.notice(found.reason, found.detail))
            continue
        samples.append(
            replace(
                sample,
                file_sha256=found.sha256,
                file_width=found.width,
                file_height=found.height,
                file_duration=found.duration,
                file_fps=found.fps,
            )
        )
    return Listing(samples, inputs.rejections)


def warnings_of(run: Run) -> list[Notice]:
    steps = ["scan", *(step.name for step in run.dataset.spec.caption_steps), "plan"]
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
