"""The command that draws a contact sheet."""

from pathlib import Path
from typing import Annotated

import typer

from latentprep.cli.arguments import File
from latentprep.cli.console import count, progress_bars, say
from latentprep.cli.summary import STAND_IN
from latentprep.errors import SettingsError


def preview(
    file: File,
    out: Annotated[Path | None, typer.Option(help="A .png or .jpg file. NAME-preview.png by default.")] = None,
    samples: Annotated[int, typer.Option(min=1, max=100, help="How many to show.")] = 12,
    match: Annotated[str, typer.Option(metavar="GLOB", help="Only files whose name matches.")] = "*",
    decode: Annotated[bool, typer.Option("--decode", help="Add each stored latent, decoded again.")] = False,
) -> None:
    """Draw a contact sheet of the frames that will be encoded."""
    from latentprep import flow
    from latentprep.preview import choose, sheet, strips

    if out and (out.suffix.lower() not in (".png", ".jpg", ".jpeg") or not out.parent.is_dir()):
        raise SettingsError(f"--out: {out} is not a .png or .jpg file in a folder that exists.")
    with progress_bars() as progress:
        run = flow.planned(file, progress)
        drawn = list(strips(run, choose(run, samples, match), decode))
    out = out or Path(f"{run.dataset.name}-preview.png")
    sheet.draw(drawn).save(out)
    say(f"Wrote {out}, with {count(len(drawn), 'sample')}.")
    if decode:
        say("Each sample's last line is its stored latent, decoded again.")
    if decode and run.settings.made_with.stand_in:
        say(STAND_IN)
