"""The command that draws a contact sheet: of a dataset file's clips, or of what an output or a pulled folder holds."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from latentprep.cli.console import Number, Stored, count, dataset_file, local, open_store, say
from latentprep.cli.progress import shown_progress
from latentprep.cli.summary import STAND_IN
from latentprep.config.dataset_file import checkpoint_place
from latentprep.schema.errors import SettingsError
from latentprep.schema.progress import Progress

if TYPE_CHECKING:
    from latentprep.preview.sheet import Strip


class _Wanted(NamedTuple):
    samples: int
    match: str
    decode: bool


class _Drawn(NamedTuple):
    dataset: str
    strips: "list[Strip]"
    stand_in: bool
    remark: str = ""


def preview(
    output: Stored,
    out: Annotated[
        Path | None,
        typer.Option(metavar="PATH", parser=local("--out"), help="A .png or .jpg file. NAME-preview.png by default."),
    ] = None,
    samples: Annotated[int, typer.Option(min=1, max=100, help="How many to show.")] = 12,
    match: Annotated[str, typer.Option(metavar="GLOB", help="Only files whose name matches.")] = "*",
    decode: Annotated[bool, typer.Option("--decode", help="Add each stored latent, decoded again.")] = False,
    number: Number = None,
    checkpoint: Annotated[
        str | None, typer.Option(help="A hub id or a folder for --decode, if the version's own has moved.")
    ] = None,
) -> None:
    """Draw a contact sheet of the frames that will be encoded, or of those that a version holds."""
    from latentprep.preview import sheet

    if out and (out.suffix.lower() not in (".png", ".jpg", ".jpeg") or not out.parent.is_dir()):
        raise SettingsError(f"--out: {out} is not a .png or .jpg file in a folder that exists.")
    if checkpoint and not decode:
        raise SettingsError("--checkpoint is only for --decode. Add that.")
    file, wanted = dataset_file(output), _Wanted(samples, match, decode)
    with shown_progress() as progress:
        if file and number is None and not checkpoint:
            drawn = _of_the_source(file, wanted, progress)
        else:
            drawn = _of_a_version(output, number, checkpoint, wanted, progress)
    out = out or Path(f"{drawn.dataset}-preview.png")
    sheet.draw(drawn.strips).save(out)
    say(f"Wrote {out}, with {count(len(drawn.strips), 'sample')}.")
    if drawn.remark:
        say(drawn.remark)
    if decode:
        say("Each sample's last line is its stored latent, decoded again.")
    if decode and drawn.stand_in:
        say(STAND_IN)


def _of_the_source(file: Path, wanted: _Wanted, progress: Progress) -> _Drawn:
    from latentprep.executors import in_process
    from latentprep.pipeline.artifacts import Planned
    from latentprep.preview.strips import Previewer, choose
    from latentprep.recipes.held import FeatureReader

    run = in_process.planned(file, progress)
    chosen = choose(Planned(run.folder).samples, wanted.samples, wanted.match)
    names = {name for sample in chosen for name in sample.features.values()}
    held = {each.feature: each for each in run.parent.held(names.__contains__)} if wanted.decode else {}
    features = FeatureReader(run.store, held)
    previewer = Previewer(run.dataset, run.settings.checkpoint, run.source.files, features, progress)
    return _Drawn(run.dataset.name, list(previewer.strips(chosen, wanted.decode)), run.settings.made_with.stand_in)


def _of_a_version(
    output: str, number: int | None, checkpoint: str | None, wanted: _Wanted, progress: Progress
) -> _Drawn:
    from latentprep.preview.stored import StoredPreviewer
    from latentprep.preview.strips import choose
    from latentprep.store.reading import StoredVersion

    stored = StoredVersion(open_store(output), number)
    previewer, chosen = StoredPreviewer(stored, progress), choose(stored.samples(), wanted.samples, wanted.match)
    strips = list(previewer.strips(chosen, wanted.decode, checkpoint and checkpoint_place(checkpoint, Path())))
    remark = f"They are from version {stored.version.number}."
    if previewer.sketched:
        remark += f" No frames are stored here for {previewer.sketched:,}, so their latents are drawn in false colours."
        remark += " --decode turns them into frames." if previewer.can_decode else ""
    return _Drawn(stored.version.dataset, strips, stored.version.made_with.stand_in, remark)
