"""Commands that build a dataset or show what would be built, and the hidden ones that workers and containers run."""

from pathlib import Path
from typing import Annotated, Any

import typer

from latentprep.cli.console import All, File, Json, complain, count, note, progress_bars, say
from latentprep.cli.summary import SHOWN, STAND_IN, print_report
from latentprep.schema.errors import SettingsError
from latentprep.schema.progress import ProgressLines

Force = Annotated[bool, typer.Option("--force", help="Go on past max_rejected and max_removed.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show the work to do, and write nothing.")]


def plan(file: File, force: Force = False, as_json: Json = False, everything: All = False) -> None:
    """Show each input's fate and the work to do. Writes nothing."""
    _build(file, as_json, everything, dry_run=True, force=force)


def run(file: File, force: Force = False, as_json: Json = False, everything: All = False) -> None:
    """Encode what is missing, check it and publish a version."""
    _build(file, as_json, everything, force=force)


def backfill(
    file: File, dry_run: DryRun = False, force: Force = False, as_json: Json = False, everything: All = False
) -> None:
    """Bring the newest version up to date with the dataset file, or import parquet."""
    _build(file, as_json, everything, kind="backfill", dry_run=dry_run, force=force)


def _build(file: Path, as_json: bool, everything: bool, **request: Any) -> None:
    from latentprep.executors import in_process
    from latentprep.pipeline.artifacts import Request

    most_accepted = None if as_json or everything else SHOWN + 1  # one more shows whether the last file has several
    with progress_bars() as progress:
        report = in_process.build(file, Request(**request), progress, most_accepted=most_accepted)
    if as_json:
        print(report.model_dump_json())
    else:
        print_report(report, everything, dry=request.get("dry_run", False))
    if report.error:
        complain(report.error)
        raise typer.Exit(1)


def preview(
    file: File,
    out: Annotated[Path | None, typer.Option(help="A .png or .jpg file. NAME-preview.png by default.")] = None,
    samples: Annotated[int, typer.Option(min=1, max=100, help="How many to show.")] = 12,
    match: Annotated[str, typer.Option(metavar="GLOB", help="Only files whose name matches.")] = "*",
    decode: Annotated[bool, typer.Option("--decode", help="Add each stored latent, decoded again.")] = False,
) -> None:
    """Draw a contact sheet of the frames that will be encoded."""
    from latentprep.executors import in_process
    from latentprep.pipeline.artifacts import Planned
    from latentprep.preview import sheet
    from latentprep.preview.strips import Previewer, choose
    from latentprep.recipes.held import FeatureReader

    if out and (out.suffix.lower() not in (".png", ".jpg", ".jpeg") or not out.parent.is_dir()):
        raise SettingsError(f"--out: {out} is not a .png or .jpg file in a folder that exists.")
    with progress_bars() as progress:
        run = in_process.planned(file, progress)
        chosen = choose(Planned(run.folder).samples, samples, match)
        names = {name for sample in chosen for name in sample.features.values()}
        held = {each.feature: each for each in run.parent.held(names.__contains__)} if decode else {}
        features = FeatureReader(run.store, held)
        previewer = Previewer(run.dataset, run.settings.checkpoint, run.source.files, features, progress)
        drawn = list(previewer.strips(chosen, decode))
    out = out or Path(f"{run.dataset.name}-preview.png")
    sheet.draw(drawn).save(out)
    say(f"Wrote {out}, with {count(len(drawn), 'sample')}.")
    if decode:
        say("Each sample's last line is its stored latent, decoded again.")
    if decode and run.settings.made_with.stand_in:
        say(STAND_IN)


def encode_batch(output: str, run: str, encoder: str, batch: int, events: int | None = None) -> None:
    """Encode one batch of a planned run. Progress goes to the file descriptor `events`, or else to the log."""
    from latentprep.executors import workers

    if events is None:
        workers.work(output, run, encoder, batch, ProgressLines(note))
        return
    try:
        workers.work(output, run, encoder, batch, workers.Events(events))
    except SettingsError as refusal:
        workers.Events(events).send(refused=str(refusal))


def examine_worker(question: str) -> None:
    """Answer `latentprep doctor` from inside a container."""
    from latentprep.doctor.engine import Answer

    print(Answer.of_this_machine(question).model_dump_json())
